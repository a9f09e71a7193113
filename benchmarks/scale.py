"""Scaling of a run with its input size, its lake size and the Dask worker count. Linux only.

    python benchmarks/scale.py [files] [pixels] [labels] [workers]

Inputs are simulated. video_speed.py covers the frame count.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from harness import (
    Timing,
    add_field,
    add_video,
    get_size_bytes,
    print_row,
    time_run,
    use_temporary_workspace,
)

from microlake.service.processes import Address
from microlake.simulate.stills import simulate_particles
from microlake.simulate.studies import save_png

_PARTICLE_OPTIONS = ["--set", "analysis=particles"]


def add_stills(directory: Path, indices: range) -> None:
    """Write unique images, small so that pipeline overhead dominates inference time."""
    images = [simulate_particles((96, 96), seed, max_count=2)[0] for seed in range(10)]
    for index in indices:
        image = images[index % 10].copy()
        image[0, :2] = divmod(index, 256)
        save_png(directory / f"still{index}.png", image)


def time_new_stills(directory: Path, indices: range) -> Timing:
    add_stills(directory, indices)
    return time_run(directory, *_PARTICLE_OPTIONS)


def benchmark_file_count(root: Path) -> None:
    batch_baseline = increment_baseline = None
    for file_count in (20, 200, 2000):
        os.environ["MICROLAKE_HOME"] = str(root / f"home{file_count}")
        time_new_stills(root / f"warm{file_count}", range(1))
        directory = root / f"files{file_count}"
        timing = time_new_stills(directory, range(file_count))
        print_row(f"{file_count:,} new stills", timing, batch_baseline, "a tenth as many")
        batch_baseline = timing
        timing = time_new_stills(directory, range(file_count, file_count + 1))
        print_row(f"One more after {file_count:,}", timing, increment_baseline, "after 20")
        increment_baseline = increment_baseline or timing
        print_row(f"Nothing to do with {file_count:,}", time_run(directory, *_PARTICLE_OPTIONS))
    lake = root / "home2000" / "lake"
    tables_kb = (get_size_bytes(lake) - get_size_bytes(lake / "objects")) / 2000e3
    print(f"| Tables, per still | | | {tables_kb:.1f} kB |")


def benchmark_image_size(root: Path) -> None:
    tile, baseline = simulate_particles((500, 500), 3)[0], None
    time_new_stills(root / "warm", range(1))
    for grid_shape in ((2, 2), (5, 8)):
        directory, image = root / f"pixels{grid_shape[1]}", np.tile(tile, grid_shape)
        save_png(directory / "still.png", image)
        timing = time_run(directory, *_PARTICLE_OPTIONS)
        baseline = print_row(f"One still of {image.size / 1e6:g} Mpx", timing, baseline, "1 Mpx")


def benchmark_label_count(root: Path) -> None:
    """Time complete runs, which training dominates."""
    baseline = None
    for label_count in (3, 30):
        for seed in range(label_count):
            add_field(root / f"fields{label_count}", (480, 640), 700 + seed, has_labels=True)
        timing = time_run(root / f"fields{label_count}")
        baseline = print_row(f"{label_count} labelled fields", timing, baseline, "a tenth as many")
    baseline = None
    for label_count in (30, 300):
        for seed in range(3):
            add_video(root / f"frames{label_count}", 150, 384, 700 + seed, label_count // 3)
        timing = time_run(root / f"frames{label_count}")
        baseline = print_row(f"{label_count} labelled frames", timing, baseline, "a tenth as many")


def benchmark_worker_count(root: Path) -> None:
    """Compare 1 and 2 workers, subtracting the start-up time of a run on 12 videos of 3 frames."""
    for seed in range(12):
        add_video(root / "videos", 700, 256, seed)
    net_timings = []
    for worker_count in (1, 2):
        address = Address.find_free()
        scheduler_url = os.environ["MICROLAKE_DASK"] = f"tcp://{address.host}:{address.port}"
        with ExitStack() as stack:
            start_dask(stack, [], "scheduler", "--port", str(address.port))
            options = ["--nthreads", "1", "--no-nanny", "--preload", "microlake"]
            for core in range(worker_count):
                start_dask(stack, ["taskset", "-c", str(core)], "worker", scheduler_url, *options)
            for name in (f"cold{worker_count}", f"warm{worker_count}"):
                for seed in range(12):
                    add_video(root / name, 3, 256, seed)
                startup = time_run(root / name)
            (directory := root / f"workers{worker_count}").mkdir()
            for path in (root / "videos").iterdir():
                (directory / path.name).hardlink_to(path)
            total = print_row(f"12 videos, {worker_count} worker(s)", time_run(directory))
            net_timings.append(Timing(total.duration_s - startup.duration_s))
    print_row("One worker, past start-up", net_timings[0], net_timings[1], "two workers")
    del os.environ["MICROLAKE_DASK"]


def start_dask(stack: ExitStack, prefix: list[str], *arguments: str) -> None:
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [*prefix, sys.executable, "-m", "dask", *arguments, *options]
    stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).kill)


BENCHMARKS = {
    "files": benchmark_file_count,
    "pixels": benchmark_image_size,
    "labels": benchmark_label_count,
    "workers": benchmark_worker_count,
}

if __name__ == "__main__":
    with use_temporary_workspace() as root:
        for name, run_benchmark in BENCHMARKS.items():
            if name in sys.argv or len(sys.argv) == 1:
                run_benchmark(root)
