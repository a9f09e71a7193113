from microlake.formats.ordering import find_first_gap, find_unrelated_name


def build_names(*stems):
    return [f"run 2/{stem}.png" for stem in stems]


def test_missing_and_unrelated_frames_are_detected_by_name():
    assert find_first_gap(build_names("r2_f1", "r2_f2", "r2_f5")) == (
        *build_names("r2_f2", "r2_f5"),
    )
    assert find_unrelated_name(build_names("f1", "F2", "overview")) == "run 2/overview.png"
    for stems in ((0, 498, 1003), ("t0", "t0.5", "t1", "t1.5"), ("a",)):
        assert (
            find_first_gap(build_names(*stems)) is find_unrelated_name(build_names(*stems)) is None
        )
