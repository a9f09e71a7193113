import numpy as np
import polars as pl
import pytest

import microlake
from microlake.formats.media.video_writer import write_video
from microlake.simulate.instrument_overlay import OverlayStyle, draw_overlay
from microlake_lake import delta
from microlake_lake.tables import bronze

pytestmark = pytest.mark.usefixtures("prefect_environment")


def test_overlay_readings_reach_gold_and_are_backfilled_after_an_upgrade(study_directory):
    frames = np.arange(20)
    time_s, length_px = 2 * frames + 30 * (frames >= 8), np.where(frames < 12, 40, 80)
    background = np.full((200, 256), 110, np.uint8)
    images = (
        draw_overlay(
            background,
            OverlayStyle(),
            [f"{100 + frame_time_s} s", "1500 °C"],
            ("200 µm", bar_length_px),
        )
        for frame_time_s, bar_length_px in zip(time_s, length_px, strict=True)
    )
    write_video(study_directory / "run.avi", images, 25)
    study = microlake.run(study_directory).study
    curves = microlake.table("gold.dissolution_curves", study).sort("frame")
    assert curves["time_s"].to_list() == time_s.tolist()
    assert curves["pixel_size_um"].to_numpy() == pytest.approx(200 / length_px, rel=0.005)
    assert set(curves["temperature_c"]) == {1500}
    results = microlake.table("gold.results", study)
    assert results["clock", "pixel_size_origin"].rows() == [("ocr", "scale_bar")]

    # Version 0.2 stored neither the readings nor a reader version.
    for table, column in ((bronze.FRAMES, "overlay_time_s"), (bronze.VIDEOS, "reader_version")):
        rows = delta.read_table(table, study).with_columns(
            pl.lit(None, table.schema[column]).alias(column)
        )
        delta.replace_rows(table, study, rows)
    microlake.run(study_directory)
    stored_frames = delta.read_table(bronze.FRAMES, study).sort("frame")
    assert stored_frames["overlay_time_s"].to_list() == (100 + time_s).tolist()
