import subprocess
import sys

import cv2
import numpy as np
import polars as pl
import pytest

from microlake.formats.media.boxes import Box
from microlake.formats.media.registry import open_media
from microlake.formats.media.video_writer import write_video
from microlake.formats.overlay.parsing import parse_clocks, parse_length_um, parse_temperatures
from microlake.formats.overlay.reader import read_overlay
from microlake.formats.overlay.scale_bars import measure_bar
from microlake.simulate.instrument_overlay import FONTS, OverlayStyle, draw_overlay

FRAMES = np.arange(60)


def make_background(seed=0):
    noise = np.random.default_rng(seed).normal(0, 30, (240, 400))
    return (120 + cv2.GaussianBlur(noise, (0, 0), 2)).astype(np.uint8)


@pytest.fixture
def overlay_reader(tmp_path):
    def encode_and_read_frames(frames, name="a.avi"):
        write_video(tmp_path / name, frames, 25)
        return read_overlay(open_media([tmp_path / name], name))

    return encode_and_read_frames


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12.5 s", [(12.5, 0.1)]),
        ("O6s", [(6, 1)]),
        ("t = -3,25 sec", [(-3.25, 0.01)]),
        ("00:01:23.4", [(83.4, 0.1)]),
        ("Time:01:23", [(83, 1)]),
        ("1:02:03:24", [(3723, 1)]),
        ("2.5 min", [(150, 6)]),
        ("1h 02m 03s", [(3723, 1)]),
        ("850 ms", [(0.85, 0.001)]),
        ("2024-03-0514:22:01", [(51_721, 1)]),
        ("05.03.2024 14:22", [(51_720, 60)]),
        ("3/5/24 2:22:01 PM", [(51_721, 1)]),
        ("Live Time: 111.218", [(111.218, 0.001)]),
        ("Time [min] 1.5", [(90, 6)]),
        ("t=12.5 T=1450.0°C", [(12.5, 0.1)]),
        ("Exp 20 ms  Time 12.5 s", [(12.5, 0.1)]),
        ("Experiment time 5 s", [(5, 1)]),
        *(
            (text, [])
            for text in ("00123", "Frame 12", "t:12/50", "T = 1450.0", "25 fps", "10 K/min")
        ),
        *((text, []) for text in ("200 µm", "05.03.2024", "t = 1450.0 °C", "12 Hz")),
    ],
)
def test_clock_formats(text, expected):
    actual = [(reading.time_s, reading.resolution_s) for reading in parse_clocks(text)]
    assert actual == [pytest.approx(pair) for pair in expected]


@pytest.mark.parametrize(
    ("text", "expected_c"),
    [
        *((text, [1450]) for text in ("1450.0 C", "T=1450℃", "1450°℃", "1723.15 K", "1450,0 oC")),
        ("Temp [°C]: 1450", [1450]),
        ("SV 1500°C PV 1450°C", [1450]),
        *((text, []) for text in ("50 °C/min", "15 kV", "2 cm", "1450")),
    ],
)
def test_temperature_formats(text, expected_c):
    assert parse_temperatures(text) == pytest.approx(expected_c)


@pytest.mark.parametrize(
    ("text", "expected_um"),
    [
        *((text, 200) for text in ("200 µm", "200um", "0.2 mm", "0,2mm", "2OO μm")),
        ("500 nm", 0.5),
        *((text, None) for text in ("WD = 2.8 mm", "00 µm", "20 ms", "5 µm/s")),
    ],
)
def test_length_formats(text, expected_um):
    assert parse_length_um(text) == pytest.approx(expected_um)


@pytest.mark.parametrize("length_px", [40.25, 71.5, 120.75])
def test_bar_length_has_subpixel_accuracy(length_px):
    supersampled = np.full((400, 1200), 90, np.uint8)
    supersampled[240:256, 401 : 401 + int(4 * length_px)] = 250
    image = cv2.resize(supersampled, (300, 100), interpolation=cv2.INTER_AREA)
    cv2.putText(image, "50 um", (100, 52), 0, 0.5, 250)
    assert measure_bar(image, Box(36, 96, 57, 150)) == pytest.approx(length_px, abs=0.1)


def test_round_caps_do_not_lengthen_a_bar():
    image = cv2.line(np.full((100, 300), 90, np.uint8), (90, 64), (170, 64), 250, 5)
    cv2.putText(image, "50 um", (100, 52), 0, 0.5, 250)
    assert measure_bar(image, Box(36, 96, 57, 150)) == pytest.approx(80, abs=1.1)


def test_bar_split_by_its_label_is_measured_in_full():
    image = np.full((100, 300), 20, np.uint8)
    image[50:52, 40:115] = image[50:52, 175:250] = 250
    cv2.putText(image, "50 um", (123, 56), 0, 0.5, 250)
    assert measure_bar(image, Box(40, 119, 61, 171)) == pytest.approx(210, abs=0.1)


@pytest.mark.parametrize(
    ("name", "style"),
    [
        ("a.avi", OverlayStyle()),
        ("a.mp4", OverlayStyle(FONTS[2], 13, foreground=0, is_text_right=True, has_ticks=True)),
        (
            "a.avi",
            OverlayStyle(FONTS[3], 22, background=0, is_text_top=False, is_label_above=False),
        ),
    ],
)
def test_pause_and_zooms_are_located_at_their_frames(name, style, overlay_reader):
    time_s = 100 + 1.5 * FRAMES + 40 * (FRAMES >= 23)
    temperature_c = np.minimum(1440 + 2 * FRAMES, 1500)
    length_px, label_um = np.where(FRAMES < 17, 60, 90), np.where(FRAMES < 41, 200, 100)

    def draw_frame(frame):
        lines = [f"#{frame}", f"t = {time_s[frame]:.1f} s", f"{temperature_c[frame]} °C"]
        bar = f"{label_um[frame]} µm", length_px[frame]
        return draw_overlay(make_background(frame), style, lines, bar)

    readings = overlay_reader(map(draw_frame, FRAMES), name)
    assert readings.clock.time_s == pytest.approx(time_s)
    assert readings.temperature_c == pytest.approx(temperature_c, abs=3)
    assert readings.bar_um.tolist() == label_um.tolist()
    assert readings.bar_px == pytest.approx(length_px, abs=0.3)


def test_zoom_reverted_near_the_end_is_detected(overlay_reader):
    length_px = np.where((FRAMES >= 30) & (FRAMES < 57), 90, 60)
    bars = (("200 µm", length) for length in length_px)
    readings = overlay_reader(
        draw_overlay(make_background(), OverlayStyle(), [], bar) for bar in bars
    )
    assert readings.bar_px == pytest.approx(length_px, abs=0.3)


def test_zoom_is_detected_without_a_label(overlay_reader):
    length_px = np.where(FRAMES < 31, 60, 90)
    bars = (("", length) for length in length_px)
    frames = (draw_overlay(make_background(), OverlayStyle(), [], bar) for bar in bars)
    readings = overlay_reader(frames)
    assert readings.bar_px.tolist() == length_px.tolist()
    assert np.isnan(readings.bar_um).all()


def test_timestamps_resolve_a_two_field_clock_as_hours_and_minutes(tmp_path):
    texts = (f"14:{frame // 6:02d}" for frame in FRAMES)
    frames = (draw_overlay(make_background(), OverlayStyle(), [text]) for text in texts)
    write_video(tmp_path / "a.avi", frames, 0.1)
    readings = read_overlay(open_media([tmp_path / "a.avi"], "a.avi"))
    assert readings.clock.time_s == pytest.approx(14 * 3600 + 10 * FRAMES, abs=5)


def test_separate_caption_is_joined_to_its_number(overlay_reader):
    texts = ([f"Time [min]        {frame / 10:.1f}"] for frame in FRAMES)
    readings = overlay_reader(
        draw_overlay(make_background(), OverlayStyle(), lines) for lines in texts
    )
    assert readings.clock.time_s == pytest.approx(6 * FRAMES, abs=0.01)


def test_counters_and_settings_are_ignored(overlay_reader):
    texts = (
        [f"Frame {frame}", f"{frame:05d}", "Exposure 20 ms", "WD = 2.8 mm"] for frame in FRAMES
    )
    readings = overlay_reader(
        draw_overlay(make_background(), OverlayStyle(), lines) for lines in texts
    )
    assert set(vars(readings).values()) == {None}


def test_a_video_without_overlay_does_not_load_the_ocr_library(tmp_path):
    frames = [
        cv2.circle(make_background(index), (200, 120), 60 - index, 40, 3) for index in range(40)
    ]
    write_video(tmp_path / "a.avi", frames, 25)
    script = """
import pathlib, sys
from microlake.formats.media.registry import open_media
from microlake.formats.overlay.reader import read_overlay
readings = read_overlay(open_media([pathlib.Path("a.avi")], "a.avi"))
print(set(vars(readings).values()), "rapidocr" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["{None}", "False"]


def test_ocr_is_silent_keeps_the_log_level_and_opens_no_connection():
    script = """
import logging, sys
import microlake, numpy as np
from microlake.formats.overlay import ocr
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(1))
blank = np.zeros((40, 90), np.uint8)
print(ocr.detect_text(blank), repr(ocr.recognize_text(blank)))
assert logging.getLogger("RapidOCR").level == logging.INFO
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "[] ''\n", "")


@pytest.mark.parametrize("name", ["crystal", "spheroid"])
def test_real_clocks(name, shared_data):
    readings = read_overlay(open_media([shared_data / f"real-videos/study/{name}.mkv"], "a.mkv"))
    expected_s = pl.read_csv(shared_data / f"real-videos/truth/{name}.csv")["clock_s"]
    assert readings.clock.time_s.tolist() == expected_s.to_list()


def test_real_frames_with_a_small_label(shared_data):
    truth = pl.read_csv(shared_data / "scale-bars/truth.csv").drop_nulls().sort("clock_s")
    paths = [shared_data / "scale-bars/study" / name for name in truth["file"]]
    readings = read_overlay(open_media(paths, "light"))
    assert readings.clock.time_s == pytest.approx(truth["clock_s"].to_numpy())
    assert readings.bar_um / readings.bar_px == pytest.approx([0.1623] * 8, rel=0.002)


@pytest.mark.parametrize(
    ("template", "frames_per_tick", "is_ambiguous"),
    [("14:{:02d}", 2, True), ("14:{:02d}", 25, False), ("00:{:02d}", 2, False)],
    ids=["playback_rate", "real_time", "from_zero"],
)
def test_unresolved_two_field_clock(template, frames_per_tick, is_ambiguous, overlay_reader):
    texts = (template.format(frame // frames_per_tick) for frame in range(110))
    readings = overlay_reader(
        draw_overlay(make_background(), OverlayStyle(), [text]) for text in texts
    )
    assert ("ambiguous" in readings.clock.status) == is_ambiguous


def test_a_fraction_or_suffix_resolves_two_fields():
    texts = ("14:22", "14:22.0", "14:22 min", "14:22 h", "00:14:22")
    actual = [(clock.time_s, clock.is_ambiguous) for text in texts for clock in parse_clocks(text)]
    assert actual == [(862, True), (862, False), (862, False), (51_720, False), (862, False)]
