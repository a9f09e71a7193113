import shutil

import av
import numpy as np
import polars as pl
import pytest
import roifile
import tifffile
from python_calamine import CalamineWorkbook

import microlake
from microlake.formats.media.registry import open_media
from microlake.results.selection import select_evenly
from microlake.simulate.videos import simulate_video

from support import (
    SHAPE,
    list_sources,
    read_source_rows,
    simulate_diameters,
    write_steel_study,
    write_video_study,
)

pytestmark = pytest.mark.usefixtures("prefect_environment")


def test_frames_masks_and_exports_do_not_need_the_study_directory(study_directory):
    study = microlake.run(write_video_study(study_directory, run_count=1)).study
    shutil.rmtree(study_directory)
    curve = microlake.table("gold.dissolution_curves", study)
    image, expected_mask = list(simulate_video(simulate_diameters(70), SHAPE, 1))[12]
    assert np.corrcoef(microlake.frame(study, "run1.avi", 12).ravel(), image.ravel())[0, 1] > 0.98
    mask = microlake.mask(study, "run1.avi", 12).astype(bool)
    assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.9
    assert not microlake.mask(study, "run1.avi", 45).any()

    excel_path, parquet_directory, mask_directory, roi_directory, video_directory = (
        microlake.export(study)
    )
    assert pl.read_parquet(parquet_directory / "dissolution_curves.parquet").equals(curve)
    workbook = CalamineWorkbook.from_path(excel_path)
    sheet = workbook.get_sheet_by_name("dissolution_curves", load_merged_cells=False)
    assert len(sheet.to_python()) == 47
    stack = open_media([mask_directory / "run1.tif"], "run1.tif")
    assert (stack.pixel_size_um, stack.read_timeline().time_s[1]) == pytest.approx((5, 5))
    assert np.array_equal(tifffile.imread(mask_directory / "run1.tif")[12] > 0, mask)
    x, y = roifile.roiread(roi_directory / "run1.zip")[0].coordinates().T
    area_px = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    assert 2 * np.sqrt(area_px / np.pi) == pytest.approx(curve["diameter_px"][0], rel=1e-3)
    with av.open(video_directory / "run1.mp4") as container:
        assert sum(1 for _ in container.decode(video=0)) == 46

    for call_api, message in [
        (lambda: microlake.frame(study, "run1.avi", 46), "no frame 46"),
        (lambda: microlake.mask(study, "run1.avl"), "Did you mean 'run1.avi'"),
        (lambda: microlake.table("gold.particle"), "Did you mean 'gold.particles'"),
        (lambda: microlake.table("gold.particles", "nobody"), "no study 'nobody'"),
        (lambda: microlake.export(study, formats="exel"), "Did you mean 'excel'"),
    ]:
        with pytest.raises(microlake.UsageError, match=message):
            call_api()


@pytest.mark.parametrize("draft_format", ["masks", "rois"])
def test_drafts_are_ingested_only_from_the_labels_directory(study_directory, draft_format):
    settings = {"model": "starter"}
    draft_directory = microlake.suggest(
        write_video_study(study_directory), count=4, settings=settings
    )
    study, frames = (
        study_directory.name,
        sorted(int(path.stem) for path in draft_directory.glob(f"{draft_format}/run1/*")),
    )
    assert len(list(draft_directory.glob("pictures/*/*.png"))) == 4
    assert 1 <= len(frames) <= 3
    assert not microlake.run(study_directory, settings=settings).worked

    shutil.copytree(draft_directory / draft_format, study_directory / "labels")
    assert microlake.run(study_directory, settings=settings).rejects == {}
    manual_rows = read_source_rows("gold.dissolution_curves", study, "run1.avi").filter(
        status="manual"
    )
    assert manual_rows["frame"].to_list() == frames
    assert (
        manual_rows["diameter_px"] - manual_rows["model_diameter_px"].fill_null(0)
    ).abs().max() < 0.5
    next_draft_directory = microlake.suggest(study_directory, count=4, settings=settings)
    assert next_draft_directory != draft_directory
    assert not {int(path.stem) for path in next_draft_directory.glob("pictures/run1/*")} & set(
        frames
    )


def test_labelme_draft_is_used_for_training(study_directory):
    draft_directory = microlake.suggest(write_steel_study(study_directory), count=1)
    (draft_path,) = draft_directory.glob("polygons/*.json")
    shutil.copy(draft_path, study_directory / "labels")
    outcome = microlake.run(study_directory)
    assert (outcome.model, outcome.rejects) == (f"{study_directory.name}/2", {})
    assert list_sources("bronze.labels", outcome.study)[2:] == [f"{draft_path.stem}.png"]


def test_selection_divides_groups_and_the_gaps_between_labels_evenly():
    groups, is_labelled = np.repeat([0, 1], [99, 9]), np.zeros(108, bool)
    assert select_evenly(groups, is_labelled, 2) == [49, 103]
    is_labelled[[49, 103]] = True
    assert select_evenly(groups, is_labelled, 4) == [24, 74, 100, 105]
    assert select_evenly(groups, is_labelled, 999) == np.flatnonzero(~is_labelled).tolist()


def test_selection_prefers_unlabelled_groups_and_spreads_over_them():
    groups = np.repeat(np.arange(20), 2)
    selected_groups = groups[select_evenly(groups, np.arange(40) == 0, 4)]
    assert 0 not in selected_groups
    assert np.diff(selected_groups).min() >= 3
