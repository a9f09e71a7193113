"""The precedence of times and pixel sizes, from rows of bronze.frames."""

import numpy as np
import pytest

from microlake.analyses.dissolution.calibration import calibrate_frames
from microlake.errors import BadFileError
from microlake.formats.sheets.furnace_log import FurnaceLog
from microlake.sources import Source, SourceInfo
from microlake_configs.samples import Sample
from microlake_lake.tables import bronze

FRAMES = np.arange(100)
PAUSED_S = 2.0 * FRAMES + 50 * (FRAMES >= 40)
BAR = {"scale_bar_um": np.full(100, 200.0), "scale_bar_px": np.where(FRAMES < 60, 50.0, 100.0)}


def calibrate(columns=(), log=None, clock="timestamps", tagged_um=None, counter=None, **settings):
    sample = Sample(**settings)
    picture = SourceInfo(
        Source("a.avi", "0"), sample, "a", 64, 64, 100, clock, True,
        sample.pixel_size_um or tagged_um, 1.0, (), (), tagged_um, counter,
    )  # fmt: skip
    frames = bronze.FRAMES.from_columns({"frame": FRAMES, "time_s": FRAMES / 25} | dict(columns))
    return calibrate_frames(picture, frames, log)


def make_log(time_s, frame=None, is_time_of_day=False):
    """The temperature rises by 1 K per second from 1000 °C."""
    return FurnaceLog("a.csv", time_s, 1000 + time_s - time_s[0], frame, is_time_of_day)


def test_frame_interval_keeps_the_gaps_of_dropped_frames():
    slots = np.delete(np.arange(125), np.arange(2, 125, 5))
    result = calibrate({"time_s": np.round(slots / 30, 3)}, frame_interval_s=2)
    assert result.time_s == pytest.approx(2 * slots)
    assert (result.clock, result.flags) == ("frame_interval_s", [])


def test_frame_interval_keeps_the_gaps_in_file_names():
    counter = (1, 2, *range(5, 103))
    result = calibrate({"time_s": [None] * 100}, clock="none", counter=counter, frame_interval_s=2)
    assert result.time_s[:4].tolist() == [0, 2, 8, 10]


def test_the_clock_overrides_timestamps_without_a_flag():
    result = calibrate({"overlay_time_s": 116 + PAUSED_S}, start_s=10)
    assert result.time_s == pytest.approx(PAUSED_S)
    assert (result.clock, result.clock_start_s, result.flags) == ("ocr", 116, [])
    assert "playback rate" in result.notes[0]
    assert "subtract 116" in result.notes[1]
    assert calibrate({"overlay_time_s": 116 + FRAMES / 25}).notes == []


@pytest.mark.parametrize(
    ("arguments", "expected_clock"),
    [
        ({"frame_interval_s": 2}, "frame_interval_s"),
        ({"clock": "tags"}, "ocr"),
        ({"log": make_log(FRAMES[::9] * 3.0, FRAMES[::9] * 1.0)}, "furnace_log"),
    ],
)
def test_disagreeing_time_sources_are_flagged(arguments, expected_clock):
    result = calibrate({"overlay_time_s": PAUSED_S}, **arguments)
    assert result.clock == expected_clock
    assert ["the clock in the image" in flag for flag in result.flags] == [True]
    assert calibrate({"overlay_time_s": PAUSED_S}, use_overlay=False, **arguments).flags == []


def test_an_unreliable_clock_is_flagged_unless_the_interval_is_given():
    columns = {"overlay_time_status": ["unreliable"] * 100}
    assert "unreadable" in calibrate(columns).flags[0]
    assert calibrate(columns, frame_interval_s=2).flags == []


def test_a_log_with_frames_gives_times_and_temperatures():
    result = calibrate(log=make_log(500 + 3.0 * FRAMES[::10], 1.0 * FRAMES[::10]))
    assert (result.clock, result.flags) == ("furnace_log", [])
    assert result.time_s == pytest.approx(3 * FRAMES)
    assert result.temperature_c[:91] == pytest.approx(1000 + 3 * FRAMES[:91])
    assert "extrapolated" in calibrate(log=make_log(3.0 * FRAMES[:50], 1.0 * FRAMES[:50])).flags[0]
    with pytest.raises(BadFileError, match="runs backwards"):
        calibrate(log=make_log(3.0 * FRAMES, FRAMES % 60.0))


def test_a_pause_between_two_rows_of_the_log_is_located_by_the_clock():
    log = make_log(PAUSED_S[::9], 1.0 * FRAMES[::9])
    result = calibrate({"overlay_time_s": PAUSED_S}, log)
    assert (result.time_s, result.flags) == (pytest.approx(PAUSED_S), [])


def test_a_log_without_frames_is_aligned_by_the_clock():
    log = make_log(np.arange(86_000.0, 87_000, 5), is_time_of_day=True)
    result = calibrate({"overlay_time_s": 30 + PAUSED_S}, log)
    assert result.temperature_c == pytest.approx(1430 + PAUSED_S)
    unaligned = calibrate(log=log, frame_interval_s=2)
    assert unaligned.temperature_c == pytest.approx(1000 + 2 * FRAMES)
    assert "assumed to start with the video" in unaligned.notes[0]


@pytest.mark.parametrize(
    ("arguments", "origin", "expected_um", "is_flagged"),
    [
        ({}, "scale_bar", (4, 2), False),
        ({"pixel_size_um": 4.1}, "settings", (4.1, 2.05), False),
        ({"tagged_um": 4}, "tags", (4, 2), False),
        ({"pixel_size_um": 2}, "settings", (4, 2), False),
        ({"pixel_size_um": 3}, "settings", (3, 1.5), True),
        ({"pixel_size_um": 4, "tagged_um": 5}, "settings", (4, 2), True),
        ({"pixel_size_um": 3, "use_overlay": False}, "settings", (3, 3), False),
    ],
)
def test_pixel_size_precedence(arguments, origin, expected_um, is_flagged):
    result = calibrate(BAR, **arguments)
    assert (result.pixel_size_origin, bool(result.flags)) == (origin, is_flagged)
    assert result.pixel_size_um == pytest.approx(np.where(FRAMES < 60, *expected_um))
    assert result.zoom == pytest.approx(expected_um[0] / result.pixel_size_um)


def test_a_zoom_with_an_unreadable_label_is_flagged():
    result = calibrate(BAR | {"scale_bar_um": np.where(FRAMES < 60, 200, np.nan)})
    assert "changes at frame 60" in result.flags[0]


def test_frames_without_a_bar_during_a_zoom_are_not_measured():
    is_hidden = np.isin(FRAMES, [10, 58, 59])
    result = calibrate({name: np.where(is_hidden, np.nan, it) for name, it in BAR.items()})
    assert (FRAMES[result.is_damaged].tolist(), result.flags) == ([58, 59], [])


@pytest.mark.parametrize("playback_factor", [1, 25])
@pytest.mark.parametrize("later_step_s", [1.15, 1.4, 2.15])
def test_frame_interval_keeps_a_rate_change(later_step_s, playback_factor):
    expected_s = np.cumsum(np.where(FRAMES < 50, 1, later_step_s)) - 1
    result = calibrate({"time_s": expected_s / playback_factor}, frame_interval_s=1)
    assert result.time_s == pytest.approx(expected_s, abs=0.5)


@pytest.mark.parametrize("seed", range(20))
def test_frame_interval_removes_jitter_around_dropped_frames(seed):
    rng = np.random.default_rng(seed)
    slots = np.delete(np.arange(103), [20, 60, 61])
    jitter = rng.uniform(-0.2, 0.2, 100) * ~np.isin(slots, [0, 19, 21, 59, 62])
    result = calibrate({"time_s": (slots + jitter) / 25}, frame_interval_s=2)
    assert result.time_s == pytest.approx(2 * slots)


def test_frame_interval_removes_the_rounding_of_timestamps():
    result = calibrate({"time_s": np.round(FRAMES / 300, 3)}, frame_interval_s=2)
    assert result.time_s == pytest.approx(2 * FRAMES)


def test_frame_interval_removes_the_ticks_of_a_coarse_timer():
    result = calibrate({"time_s": np.floor(FRAMES / 30 * 64) / 64}, frame_interval_s=2)
    assert result.time_s == pytest.approx(2 * FRAMES, rel=0.01)


def test_conflicting_temperatures_are_flagged_unless_temperature_c_is_given():
    columns = {"overlay_temperature_c": np.full(100, 1500.0)}
    log = make_log(np.arange(600.0))
    (flag,) = calibrate(columns, log).flags
    assert "differs from the temperature in the image by up to 500 K" in flag
    result = calibrate(columns, log, temperature_c=1000)
    assert (result.flags, result.notes) == ([], [flag])
    assert calibrate({"overlay_temperature_c": 1003 + FRAMES / 25}, log).flags == []


@pytest.mark.parametrize("unit_s", [1, 60])
def test_an_ambiguous_clock_is_flagged_unless_another_source_gives_the_times(unit_s):
    columns = {"overlay_time_s": 862.0 + FRAMES // 6, "overlay_time_status": ["ambiguous"] * 100}
    assert ["starts at 14:22" in flag for flag in calibrate(columns).flags] == [True]
    expected_s = FRAMES * unit_s / 6
    columns["overlay_time_s"] = 862 + FRAMES / 6 + 0.1 * np.sin(FRAMES)
    for arguments in (
        {"frame_interval_s": unit_s / 6},
        {"log": make_log(expected_s, 1.0 * FRAMES)},
    ):
        result = calibrate(columns, **arguments)
        assert (result.time_s, result.flags) == (pytest.approx(expected_s), [])
        assert result.clock_start_s == 862 * unit_s
    assert "the clock in the image" in calibrate(columns, frame_interval_s=unit_s / 3).flags[0]
