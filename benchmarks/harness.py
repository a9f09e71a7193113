"""Shared by the timing benchmarks: simulated inputs, timed subprocesses and a running service."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import microlake  # noqa: F401  (disables telemetry in every timed subprocess)
from microlake.service.processes import Address
from microlake.simulate.micrographs import simulate_micrograph
from microlake.simulate.studies import save_png, write_run

MICROLAKE_COMMAND = [sys.executable, "-m", "microlake"]
# A process inherits its parent's peak memory, so a small intermediate process spawns the command.
_TIMER_SCRIPT = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Timing:
    duration_s: float
    # Of the largest process, or 0 if not measured.
    peak_memory_mb: float = 0


def time_command(*command: object, repeat_count: int = 1) -> Timing:
    """Run `command` in `repeat_count` new processes, and return the median timing."""
    timings = []
    for _ in range(repeat_count):
        arguments = [sys.executable, "-S", "-c", _TIMER_SCRIPT, *map(str, command)]
        result = subprocess.run(arguments, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(result.stdout + result.stderr)
        timings.append(Timing(*map(float, result.stdout.split()[-2:])))
    return get_median(timings)


def time_run(study_directory: Path | str, *options: str) -> Timing:
    return time_command(*MICROLAKE_COMMAND, "run", study_directory, *options)


def get_median(timings: Sequence[Timing]) -> Timing:
    return sorted(timings, key=lambda timing: timing.duration_s)[len(timings) // 2]


def print_row(
    label: str, timing: Timing, baseline: Timing | None = None, baseline_label: str = ""
) -> Timing:
    """Print a Markdown table row with the ratio of `timing` to `baseline`, and return `timing`."""
    ratio = f"{timing.duration_s / baseline.duration_s:.2f} × {baseline_label}" if baseline else ""
    memory = f"{timing.peak_memory_mb:.0f}" if timing.peak_memory_mb else ""
    print(f"| {label} | {timing.duration_s:.2f} | {memory} | {ratio} |", flush=True)
    return timing


@contextmanager
def use_temporary_workspace() -> Generator[Path]:
    """Yield a temporary working directory that holds the workspace, and print the table header."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["MICROLAKE_HOME"] = str(Path(directory, "home"))
        print("| What | Seconds | Peak MB | Ratio |\n|---|---|---|---|")
        yield Path(directory)


def add_video(
    directory: Path, frame_count: int, side_px: int, seed: int, label_count: int = 0
) -> Path:
    """Write a video of a particle, `side_px` / 5 wide, that dissolves just before the end."""
    path = directory / f"run{seed}.avi"
    progress = np.arange(frame_count) / (0.97 * frame_count)
    diameters_px = side_px / 5 * np.sqrt(np.maximum(1 - progress, 0))
    labelled_frames = np.linspace(0, 0.9 * frame_count, label_count, dtype=int).tolist()
    write_run(path, diameters_px, (side_px, side_px), seed, labelled_frames)
    settings = "analysis: dissolution\npixel_size_um: 4\nkinetics: {k: 0.1}\n"
    (directory / "study.yaml").write_text(settings)
    return path


def add_field(directory: Path, shape: tuple[int, int], seed: int, has_labels: bool = False) -> None:
    image, phase_map = simulate_micrograph(shape, 0.3, seed)
    save_png(directory / f"field{seed}.png", image)
    if has_labels:
        save_png(directory / "labels" / f"field{seed}.png", phase_map)
    # No pretrained backbone, so that nothing is downloaded.
    (directory / "study.yaml").write_text("phases: [a, b]\nmicrostructure: {backbone: null}\n")


def get_size_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@contextmanager
def run_service(study_directory: Path) -> Generator[Address]:
    """Run `microlake serve` with a schedule that does not fire, and yield the Prefect address."""
    prefect_address, mlflow_address = Address.find_free(), Address.find_free()
    command = [*MICROLAKE_COMMAND, "serve", str(study_directory), "--cron", "0 0 29 2 *"]
    command += ["--port", str(prefect_address.port), "--mlflow-port", str(mlflow_address.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("Ready" in line for line in server.stdout or ()):
                raise SystemExit(f"`microlake serve {study_directory}` exited before it was ready.")
            yield prefect_address
        finally:
            server.terminate()
            server.communicate()
