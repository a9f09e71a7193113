"""Joining the calibrations of a run's parts. These need no lake."""

from dataclasses import replace

import numpy as np
import pytest

from microlake.analyses.dissolution.curves import _classify_window
from microlake.analyses.dissolution.run_calibration import Recording, calibrate_run
from microlake.formats.sheets.furnace_log import FurnaceLog
from microlake.sources import Source, SourceInfo
from microlake_configs.samples import Sample
from microlake_lake.tables import bronze

FRAME_COUNT = 20
TIME_S = 2.0 * np.arange(FRAME_COUNT)


def make_recording(name, clock_start_s=None, bar_px=None, log=None, pixel_size_um=None):
    columns = {"frame": range(FRAME_COUNT), "time_s": TIME_S}
    if clock_start_s is not None:
        columns["overlay_time_s"] = clock_start_s + TIME_S
        columns["overlay_time_status"] = ["read"] * FRAME_COUNT
    if bar_px:
        columns["scale_bar_um"] = np.full(FRAME_COUNT, 200.0)
        columns["scale_bar_px"] = np.full(FRAME_COUNT, float(bar_px))
    picture = SourceInfo(
        source=Source(name, name),
        sample=Sample(pixel_size_um=pixel_size_um),
        specimen=name,
        height=100,
        width=200,
        frame_count=FRAME_COUNT,
        clock="timestamps",
        is_complete=True,
        pixel_size_um=pixel_size_um,
        pixel_aspect=1.0,
        excluded_boxes=(),
        notes=(),
    )
    return Recording(picture, bronze.FRAMES.from_columns(columns), log)


def join_times(gap_s):
    return np.concatenate([TIME_S, TIME_S[-1] + gap_s + TIME_S])


@pytest.mark.parametrize(
    ("starts_s", "gap_s", "is_gap_known"),
    [
        ((100, 168), 30, True),
        ((86_350, 18), 30, True),
        ((0, 0), 2, False),
        ((None, None), 2, False),
    ],
    ids=["running", "midnight", "reset", "absent"],
)
def test_the_overlay_clock_gives_the_gap(starts_s, gap_s, is_gap_known):
    calibration, (boundary,) = calibrate_run(list(map(make_recording, "ab", starts_s, strict=True)))
    assert calibration.time_s == pytest.approx(join_times(gap_s))
    assert (boundary.first_frame, boundary.is_gap_known) == (FRAME_COUNT, is_gap_known)
    assert len(calibration.notes) == (not is_gap_known)


@pytest.mark.parametrize(
    "frames", [np.arange(40.0), np.arange(1.0, 41), np.tile(np.arange(20.0), 2)]
)
def test_a_shared_log_with_frames_gives_the_gap(frames):
    time_s = join_times(30)
    log = FurnaceLog("log.csv", 500 + time_s, 1500 + time_s / 10, frames)
    calibration, _ = calibrate_run([make_recording(name, log=log) for name in "ab"])
    assert calibration.time_s == pytest.approx(time_s)
    assert calibration.temperature_c == pytest.approx(1500 + time_s / 10)
    assert calibration.flags == []


def test_a_shared_log_without_frames_continues_through_the_parts():
    logged_s = np.arange(0.0, 120, 5)
    log = FurnaceLog("log.csv", logged_s, 1400 + logged_s)
    calibration, _ = calibrate_run([make_recording(name, log=log) for name in "ab"])
    assert calibration.temperature_c == pytest.approx(1400 + join_times(2))


@pytest.mark.parametrize("given_um", [None, 4.0])
def test_a_zoom_between_parts_follows_the_scale_bar(given_um):
    parts = [
        make_recording(name, None, bar, None, given_um) for name, bar in [("a", 50), ("b", 100)]
    ]
    calibration, _ = calibrate_run(parts)
    assert calibration.pixel_size_um == pytest.approx(np.repeat([4, 2], FRAME_COUNT))
    assert calibration.zoom == pytest.approx(np.repeat([1, 2], FRAME_COUNT))
    assert calibration.flags == []


def test_a_part_without_the_others_pixel_size_is_flagged():
    calibration, _ = calibrate_run([make_recording("a", bar_px=50), make_recording("b")])
    assert calibration.flags[0].startswith("Only one of a and b has a pixel size")


def test_a_part_with_only_a_playback_rate_is_flagged():
    second = make_recording("b")
    second = Recording(second.info, second.frames.with_columns(time_s=TIME_S / 50), None)
    calibration, _ = calibrate_run([make_recording("a", clock_start_s=0), second])
    assert "may be a playback rate" in calibration.flags[0]


def test_invalid_frames_are_never_measured_and_do_not_affect_the_others():
    time = np.arange(60.0)
    truth_px = 80 * np.sqrt(1 - time / 70)
    is_valid = (time < 20) | (time >= 35)
    series = (time, np.where(is_valid, truth_px, 1.1 * truth_px), np.ones(60), np.zeros(60, bool))
    curve = _classify_window(series, is_valid, is_valid & (time < 50), is_complete=True)
    assert list(curve.status) == ["measured"] * 20 + ["uncertain"] * 15 + ["measured"] * 25
    has_smooth = np.isfinite(curve.smooth_px)
    assert np.array_equal(has_smooth, is_valid & (time < 50))
    assert curve.smooth_px[has_smooth] == pytest.approx(truth_px[has_smooth], rel=0.005)


def test_a_shared_log_without_temperatures_gives_the_gap():
    log = FurnaceLog("log.csv", join_times(30), np.full(40, np.nan), np.arange(40.0))
    calibration, _ = calibrate_run([make_recording(name, log=log) for name in "ab"])
    assert calibration.time_s == pytest.approx(join_times(30))
    assert np.isnan(calibration.temperature_c).all()


@pytest.mark.parametrize(("overlay_c", "expected_flag_count"), [(1402.0, 0), (1500.0, 1)])
def test_a_shared_log_is_compared_with_the_overlay_of_later_parts(overlay_c, expected_flag_count):
    log = FurnaceLog("log.csv", np.arange(0.0, 120, 5), np.full(24, 1400.0))
    first, second = (make_recording(name, log=log) for name in "ab")
    second = replace(second, frames=second.frames.with_columns(overlay_temperature_c=overlay_c))
    assert len(calibrate_run([first, second])[0].flags) == expected_flag_count
