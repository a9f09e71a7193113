import numpy as np
import pytest

import microlake
from microlake.simulate.studies import save_png

from support import (
    SHAPE,
    add_field,
    draw_disc,
    read_table_versions,
    simulate_diameters,
    write_steel_study,
    write_video_study,
)


def read_states(study):
    return {file.source: (file.state, file.is_stale) for file in microlake.list_files(study)}


def test_files_are_listed_with_the_state_of_the_last_run(study_directory, prefect_environment):
    (write_steel_study(study_directory) / "broken.png").write_bytes(b"broken")
    assert set(read_states(study_directory).values()) == {("new", True)}
    microlake.write_override(
        study_directory, "field4.png", exclude=True, exclude_reason="Scratched"
    )
    name = microlake.run(study_directory).study
    broken, first, _, third, fourth = microlake.list_files(name)
    assert (broken.state, broken.is_stale) == ("rejected", False)
    assert "broken.png" in broken.reasons[0]
    assert (first.state, first.label_count, third.label_count) == ("measured", 1, 0)
    assert (fourth.state, fourth.reasons) == ("excluded", ["Scratched"])
    microlake.write_override(name, "field3.png", specimen="B")
    assert [file.source for file in microlake.list_files(name) if file.is_stale] == ["field3.png"]
    add_field(study_directory, "field5.png", 0.3, 5)
    assert read_states(study_directory)["field5.png"] == ("new", True)

    versions, prediction = read_table_versions(), microlake.predict(study_directory, "field3.png")
    assert prediction.model == f"{name}/1"
    assert np.array_equal(prediction.mask, microlake.mask(study_directory, "field3.png"))
    assert microlake.predict(name, "field5.png").mask.shape == SHAPE
    assert read_table_versions() == versions


def test_frames_are_read_without_a_run_and_never_from_outside_the_study(study_directory):
    images = [draw_disc(30 + index, index) for index in range(3)]
    for index, image in enumerate(images):
        save_png(study_directory / "sequence" / f"{index}.png", image)
    assert np.array_equal(microlake.read_frame(study_directory, "sequence", 2), images[2])
    assert np.array_equal(microlake.read_frame(study_directory, "sequence/1.png"), images[1])
    save_png(study_directory / "sequence" / "1.png", images[0])
    assert np.array_equal(microlake.read_frame(study_directory, "sequence", 1), images[0])
    save_png(study_directory.parent / "secret.png", images[0])
    for source in ("../secret.png", str(study_directory.parent / "secret.png"), "absent.png"):
        with pytest.raises(microlake.UsageError, match="There is no source"):
            microlake.read_frame(study_directory, source)
    with pytest.raises(microlake.UsageError, match="no frame 3"):
        microlake.read_frame(study_directory, "sequence", 3)


def test_a_range_of_frames_is_predicted_under_the_videos_frame_numbers(study_directory):
    write_video_study(study_directory, run_count=1)
    prediction = microlake.predict(study_directory, "run1.avi", range(10, 20))
    rows = prediction.tables["silver.outlines"]
    assert sorted(prediction.outlines) == rows["frame"].to_list() == list(range(10, 20))
    diameters_px = 2 * np.sqrt(rows["area_px"].to_numpy() / np.pi)
    assert diameters_px == pytest.approx(simulate_diameters(70)[10:20], rel=0.04)

    prompt = (12, *rows.select("centre_x_px", "centre_y_px").row(2))
    single = microlake.predict(study_directory, "run1.avi", range(12, 13), prompts=[prompt])
    assert single.tables["silver.outlines"]["area_px"][0] == pytest.approx(
        rows["area_px"][2], rel=0.05
    )
    for frames, message in [(range(40, 50), "no frame 49"), (range(0, 9, 2), "consecutive")]:
        with pytest.raises(microlake.UsageError, match=message):
            microlake.predict(study_directory, "run1.avi", frames)


def test_a_prompt_selects_among_two_particles(study_directory):
    image = np.hstack([draw_disc(60), draw_disc(36)])
    for index in range(4):
        save_png(study_directory / "run" / f"{index}.png", image)
    (study_directory / "study.yaml").write_text("analysis: dissolution\n")
    for x_px in (SHAPE[1] / 2, 1.5 * SHAPE[1]):
        prediction = microlake.predict(
            study_directory, "run", range(2, 4), prompts=[(3, x_px, SHAPE[0] / 2)]
        )
        assert prediction.outlines[3][0][:, 0].mean() == pytest.approx(x_px, abs=3)
