import numpy as np
import pytest

import microlake
from microlake.analyses import load_study
from microlake.formats.labels.masks import decode_mask
from microlake.simulate.studies import save_png

from support import SHAPE, draw_disc, read_source_rows, write_steel_study, write_video_study


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_written_label_is_read_back_exactly_and_the_replaced_one_is_kept(
    study_directory, prefect_environment
):
    write_steel_study(study_directory, "mask_values: {0: bainite, 1: martensite}\n")
    original = (study_directory / "labels" / "field1.png").read_bytes()
    mask = np.full(SHAPE, 255, np.uint8)
    mask[10:80, 20:90], mask[90:150, 100:200], mask[30, 40] = 0, 1, 1
    assert (
        microlake.write_label(study_directory, "field1.png", mask)
        == study_directory / "labels" / "field1.json"
    )
    assert microlake.run(study_directory).rejects == {}
    stored = read_source_rows("silver.training_examples", study_directory, "field1.png")["mask"][0]
    assert np.array_equal(decode_mask(stored), mask)
    assert list(read_files(study_directory / "labels" / ".backup").values()) == [original]


def test_a_frames_label_becomes_its_manual_diameter(study_directory, prefect_environment):
    # The file 000002.png is frame 1, so the label's name must not be mistaken for it.
    for index in range(4):
        save_png(study_directory / "run" / f"{index + 1:06d}.png", draw_disc(50, index))
    (study_directory / "study.yaml").write_text("analysis: dissolution\nmodel: starter\n")
    mask = np.zeros(SHAPE, bool)
    for side_px in (20, 40):
        mask[60 : 60 + side_px, 84 : 84 + side_px] = True
        microlake.write_label(study_directory, "run", mask, 2)
    assert microlake.run(study_directory).rejects == {}
    manual = microlake.table("gold.dissolution_curves", study_directory).filter(status="manual")
    assert manual["frame", "diameter_px"].rows() == [(2, pytest.approx(80 / np.sqrt(np.pi)))]


@pytest.mark.parametrize(
    ("source", "mask", "message"),
    [
        ("field1.png", np.zeros((5, 5)), "has the shape"),
        ("field1.png", np.full(SHAPE, 2), r"value 2. Use 0 \(martensite\), 1 \(bainite\)"),
        ("field1.png", np.full(SHAPE, 0.5), "value 0.5"),
        ("../field1.png", np.zeros(SHAPE), "There is no source"),
    ],
)
def test_an_invalid_label_changes_nothing(study_directory, source, mask, message):
    before = read_files(write_steel_study(study_directory))
    with pytest.raises(microlake.UsageError, match=message):
        microlake.write_label(study_directory, source, mask)
    assert read_files(study_directory) == before


@pytest.mark.parametrize(
    "text",
    [
        "# Checked in March\n",
        "# Checked in March\nRUN1:\n  end_s: 90  # A bubble\nrun2.avi: {exclude: yes}",
        "\ufeff# Checked in March\r\nrun1.avi:\r\n",
    ],
)
def test_an_override_keeps_comments_and_other_entries(study_directory, text):
    (write_video_study(study_directory) / "labels").mkdir()
    (study_directory / "labels" / "overrides.yaml").write_bytes(text.encode())
    before = load_study(study_directory).samples
    path = microlake.write_override(
        study_directory, "run1.avi", skip_frames="5-9, 12", series="007"
    )
    samples = load_study(study_directory).samples
    changes = {"skip_frames": ((5, 9), (12, 12)), "series": "007"}
    assert samples == before | {"run1.avi": before["run1.avi"].model_copy(update=changes)}
    assert path.read_text(encoding="utf-8").count("#") == text.count("#")
    assert list(read_files(study_directory / "labels" / ".backup").values()) == [text.encode()]
    microlake.write_override(study_directory, "run1.avi", skip_frames=None, series=None)
    assert load_study(study_directory).samples == before


@pytest.mark.parametrize(
    ("values", "message"),
    [({"end_s": -1}, "end_s is '-1'"), ({"exlude": True}, "Did you mean 'exclude'")],
)
def test_an_invalid_override_changes_nothing(study_directory, values, message):
    microlake.write_override(write_video_study(study_directory, run_count=1), "run1.avi", end_s=100)
    before = read_files(study_directory)
    with pytest.raises(microlake.UsageError, match=message):
        microlake.write_override(study_directory, "run1.avi", **values)
    assert read_files(study_directory) == before
