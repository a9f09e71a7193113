"""Score the times, pixel sizes and temperatures read from simulated overlays with faults.

    python benchmarks/overlays.py [COUNT] [FIRST_SEED] [FONT_FILE...]

A video is correct if its times are within 0.5% of the duration (plus the clock's resolution) and
its pixel sizes within 2%, on every frame that may be measured.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from microlake.arrays import Floats, GreyImage
from microlake.formats.media.registry import open_media
from microlake.formats.media.video_writer import write_video
from microlake.formats.overlay.reader import OverlayReadings, read_overlay
from microlake.formats.pixel_scale import choose_pixel_scale
from microlake.simulate.instrument_overlay import FONTS, OverlayStyle, draw_overlay


def format_hms(time_s: float) -> str:
    return f"{int(time_s // 3600) % 24:02d}:{int(time_s // 60) % 60:02d}:{int(time_s) % 60:02d}"


# Each format with its resolution in seconds.
CLOCK_FORMATS: list[tuple[Callable[[float], str], float]] = [
    (lambda time_s: f"{time_s:.2f} s", 0.01),
    (lambda time_s: f"t = {time_s:.1f} s", 0.1),
    (lambda time_s: f"{int(time_s):02d}s", 1),
    (lambda time_s: f"Time: {time_s:.3f}", 0.001),
    (lambda time_s: f"Time [s] {time_s:07.1f}".replace(".", ","), 0.1),
    (lambda time_s: f"{format_hms(time_s)}.{int(time_s * 10) % 10}", 0.1),
    (lambda time_s: format_hms(time_s)[3:], 1),
    (lambda time_s: f"{time_s / 60:.2f} min", 0.6),
    (lambda time_s: f"2026-03-05 {format_hms(time_s + 86_300)}", 1),
    (lambda time_s: f"{int(time_s // 60)} min {int(time_s) % 60:02d} s", 1),
]
TEMPERATURE_FORMATS: list[Callable[[float], str]] = [
    lambda celsius: f"{celsius:.1f} °C",
    lambda celsius: f"T = {celsius:.0f}°C",
    lambda celsius: f"Temp {celsius:.1f} C",
    lambda celsius: f"{celsius + 273.15:.0f} K",
]
FAULTS = ("none", "pause", "rate", "zoom length", "zoom label", "zoom and back")


@dataclass(frozen=True)
class Truth:
    fault: str
    time_s: Floats
    temperature_c: Floats
    label_um: Floats
    length_px: Floats


def simulate_truth(rng: np.random.Generator) -> Truth:
    count, fault = int(rng.integers(60, 200)), str(rng.choice(FAULTS))
    frames, start = np.arange(count), int(rng.integers(10, count - 25))
    steps_s = np.full(count, rng.choice([0.2, 0.5, 1, 2, 3.7]))
    steps_s[start] *= rng.uniform(10, 40) if fault == "pause" else 1
    steps_s[start:] *= rng.choice([0.5, 3]) if fault == "rate" else 1
    time_s = (np.cumsum(steps_s) - steps_s[0]).round(6)
    is_zoomed = (frames >= start) & (frames < (start + 20 if fault == "zoom and back" else count))
    label_um, length_px = np.full(count, rng.choice([100.0, 200, 500])), np.full(count, 1.0)
    length_px *= rng.integers(50, 110)
    if fault == "zoom label":
        label_um[is_zoomed] = label_um[0] / rng.choice([2, 5])
    elif fault.startswith("zoom"):
        length_px[is_zoomed] = round(length_px[0] * rng.choice([0.7, 1.25, 2]))
    temperature_c = 1500 - rng.choice([0, 80]) * np.maximum(1 - time_s / time_s[count // 3], 0)
    return Truth(fault, time_s, temperature_c, label_um, length_px)


def simulate_style(rng: np.random.Generator, fonts: Sequence[str]) -> OverlayStyle:
    foreground = int(rng.choice([255, 255, 0]))
    is_right, is_top, is_above, has_fill, has_ticks = rng.random(5) < [0.4, 0.6, 0.6, 0.25, 0.25]
    size_px, thickness_px = int(rng.integers(12, 30)), int(rng.integers(2, 8))
    background = 255 - foreground if has_fill else None
    font = str(rng.choice(fonts))
    return OverlayStyle(
        font, size_px, foreground, background, is_right, is_top, is_above, thickness_px, has_ticks
    )


def simulate_backgrounds(rng: np.random.Generator, count: int) -> Iterator[GreyImage]:
    """Yield `count` frames of a drifting texture with coarse and fine structure, and noise."""
    shape = (480, 640 + count)
    coarse = cv2.resize(rng.normal(size=(6, 9)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    fine = cv2.GaussianBlur(rng.normal(size=shape), (0, 0), rng.uniform(1.5, 4))
    scene = rng.uniform(90, 160) + 20 * coarse + rng.uniform(0, 18) * fine / fine.std()
    noise = rng.normal(0, rng.uniform(1, 6), (480 + 64, 640))
    for frame in range(count):
        row = rng.integers(64)
        yield np.clip(scene[:, frame:][:, :640] + noise[row : row + 480], 0, 255).astype(np.uint8)


def classify_result(readings: OverlayReadings, truth: Truth, resolution_s: float) -> dict[str, str]:
    result = dict.fromkeys(("clock", "bar", "temperature"), "not found")
    if clock := readings.clock:
        errors_s = (clock.time_s - truth.time_s)[np.array(clock.status) != "uncertain"]
        is_correct = np.ptp(errors_s) <= 0.005 * truth.time_s[-1] + resolution_s
        result["clock"] = (
            "flagged" if np.isnan(errors_s).any() else "correct" if is_correct else "wrong"
        )
    if readings.bar_um is not None and readings.bar_px is not None:
        scale = choose_pixel_scale(None, None, readings.bar_um, readings.bar_px)
        errors = (scale.pixel_size_um * truth.length_px / truth.label_um - 1)[~scale.is_unknown]
        is_correct = np.abs(errors).max() <= 0.02
        result["bar"] = "flagged" if scale.flags else "correct" if is_correct else "wrong"
    if readings.temperature_c is not None:
        is_correct = np.nanmax(np.abs(readings.temperature_c - truth.temperature_c)) <= 5
        result["temperature"] = "correct" if is_correct else "wrong"
    return result


def write_case(path: Path, seed: int, fonts: Sequence[str]) -> tuple[Path, Truth, float]:
    """Write one video, as MJPEG or H.264. Return it with its truth and the clock's resolution."""
    rng = np.random.default_rng(seed)
    truth, style = simulate_truth(rng), simulate_style(rng, fonts)
    format_clock, resolution_s = CLOCK_FORMATS[seed % len(CLOCK_FORMATS)]
    format_temperature = TEMPERATURE_FORMATS[rng.integers(len(TEMPERATURE_FORMATS))]
    extra_line = str(rng.choice(["", "Frame {}", "Exp. 20 ms", "{:05d}"]))
    unit, unit_um = [("µm", 1), ("um", 1), ("mm", 1000)][rng.integers(3)]

    def draw_frame(frame: int, background: GreyImage) -> GreyImage:
        lines = [format_clock(truth.time_s[frame]), format_temperature(truth.temperature_c[frame])]
        bar = f"{truth.label_um[frame] / unit_um:g} {unit}", int(truth.length_px[frame])
        lines += [extra_line.format(frame)] if extra_line else []
        return draw_overlay(background, style, lines, bar)

    path = path.with_suffix(rng.choice([".avi", ".mp4"]))
    backgrounds = simulate_backgrounds(rng, len(truth.time_s))
    write_video(path, (draw_frame(*pair) for pair in enumerate(backgrounds)), 25)
    return path, truth, resolution_s


def run_benchmark(count: int, first_seed: int, fonts: Sequence[str]) -> None:
    totals: Counter[tuple[str, str]] = Counter()
    cpu_times_s = []
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(first_seed, first_seed + count):
            path, truth, resolution_s = write_case(Path(directory) / "video", seed, fonts)
            start_s = time.process_time()
            readings = read_overlay(open_media([path], path.name))
            cpu_times_s.append(time.process_time() - start_s)
            result = classify_result(readings, truth, resolution_s)
            totals.update(result.items())
            if set(result.values()) != {"correct"}:
                print(f"Seed {seed}, {truth.fault}: {result}", flush=True)
    for (quantity, outcome), total in sorted(totals.items()):
        print(f"{quantity}: {total} of {count} {outcome}")
    median_s, max_s = np.median(cpu_times_s), max(cpu_times_s)
    print(f"CPU time per video: median {median_s:.2f} s, maximum {max_s:.2f} s")


if __name__ == "__main__":
    count, first_seed = [*map(int, sys.argv[1:3]), *(60, 0)[len(sys.argv[1:3]) :]]
    run_benchmark(count, first_seed, sys.argv[3:] or FONTS)
