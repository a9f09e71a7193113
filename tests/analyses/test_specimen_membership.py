import pytest

from microlake.analyses import load_study
from microlake.analyses.microstructure.membership import Membership


def read_membership(directory, files, sheet_rows=(), overrides=""):
    (directory / "labels").mkdir()
    (directory / "study.yaml").write_text("phases: [a, b]")
    for name in files:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(b"image")
    if sheet_rows:
        (directory / "samples.csv").write_text("\n".join(["file,specimen,exclude", *sheet_rows]))
    if overrides:
        (directory / "labels/overrides.yaml").write_text(overrides)
    return Membership(load_study(directory))


@pytest.mark.parametrize(
    ("files", "sheet_rows", "expected"),
    [
        (["1.png", "2.png"], [], []),
        (["a/1.png", "b/2.png"], [], []),
        (["a/1.png", "2.png"], [], ["2.png"]),
        (["1.png", "2.png"], ["1.png,A,"], ["2.png"]),
        (["1.png", "2.png"], ["1.png,A,", "2.png,n/a,"], ["2.png"]),
        (["1.png", "2.png"], ["1.png,A,", "2.png,,yes"], []),
        (["day1/1.png", "day2/2.png"], ["day1/1.png,A,"], ["day2/2.png"]),
        (["a/1.png", "a/2.png", "b/3.png"], ["a/2.png,b,"], []),
    ],
)
def test_unassigned_files_are_reported(study_directory, files, sheet_rows, expected):
    membership = read_membership(study_directory, files, sheet_rows)
    assert membership.unassigned == expected
    assert [expected[0] in note for note in membership.iter_notes()] == [True] * len(expected)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("9.png,a,", (1, 0)),
        ("9.png,A,", (1, 0)),
        ("a/9.png,,", (1, 0)),
        (r"D:\data\a\9.png,,", (1, 0)),
        ("9.png,,", (0, 1)),
        ("c/9.png,,", (0, 0)),
        ("a/9.png,,yes", (0, 0)),
    ],
)
def test_missing_file_is_attributed_to_its_specimen(study_directory, row, expected):
    membership = read_membership(study_directory, ["a/1.png", "b/2.png"], [row])
    assert (
        len(membership.list_missing("a")),
        len(membership.list_missing_unassigned()),
    ) == expected
    assert membership.list_missing("b") == []


def test_missing_file_in_the_overrides_is_attributed(study_directory):
    overrides = "a/1.png: {specimen: a}\n9.png: {specimen: a}\n8.png: {exclude: yes}"
    membership = read_membership(study_directory, ["a/1.png"], overrides=overrides)
    assert (membership.list_missing("a"), membership.list_missing_unassigned()) == (["9.png"], [])
