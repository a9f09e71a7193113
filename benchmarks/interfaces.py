"""Time each command, each Python API function, and the runs that the service starts.

    python benchmarks/interfaces.py

Inputs are simulated, in a small and a large size. The baselines are measured in the same run.
"""

import itertools
import os
import sys
import time
import timeit
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import av
import httpx
import polars as pl
from harness import (
    MICROLAKE_COMMAND,
    Timing,
    add_field,
    add_video,
    get_median,
    print_row,
    run_service,
    time_command,
    time_run,
    use_temporary_workspace,
)

import microlake
from microlake.service.processes import Address
from microlake_lake import workspace

# A reference timing and its label.
type Baseline = tuple[Timing, str]

_EMPTY_FLOW_SCRIPT = """
import os, microlake
os.environ["PREFECT_HOME"] = os.path.abspath("baseline")
os.environ["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "300"
from prefect import flow
flow(lambda: None)()
"""
_SEEDS = itertools.count(500)
# By study name: the description of one input file, and the function that writes it.
_INPUTS: dict[str, tuple[str, Callable[..., object]]] = {
    "short": ("video of 100 × 512 px", partial(add_video, frame_count=100, side_px=512)),
    "long": ("video of 1,000 × 768 px", partial(add_video, frame_count=1000, side_px=768)),
    "small": ("640 × 480 field", partial(add_field, shape=(480, 640))),
    "large": ("2560 × 1920 field", partial(add_field, shape=(1920, 2560))),
}


def time_study(study: str) -> Timing:
    return time_run(study, *(["--set", "model=small@champion"] if study == "large" else []))


def time_new_file(study: str, time_processing: Callable[[str], Timing] = time_study) -> Timing:
    """Return the median of `time_processing`, adding an input file to `study` before each call."""
    _, write_input = _INPUTS[study]
    timings = []
    for _ in range(3 if study in ("short", "small") else 1):
        write_input(Path(study), seed=next(_SEEDS))
        timings.append(time_processing(study))
    return get_median(timings)


def time_call(function: Callable[[], object], repeat_count: int = 1) -> Timing:
    durations_s = timeit.repeat(function, "gc.enable()", repeat=repeat_count, number=1)
    return get_median([Timing(duration_s) for duration_s in durations_s])


def time_deployment(address: Address, name: str, delay_s: float) -> Timing:
    """Time a flow run from its scheduled start to completion, using the same request as the UI."""
    with httpx.Client(
        base_url=address.api_url, auth=("microlake", workspace.get_password())
    ) as api:
        deployment_id = api.get(f"/deployments/name/process/{name}").json()["id"]
        start = datetime.now(UTC) + timedelta(seconds=delay_s)
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": start.isoformat()}}
        response = api.post(f"/deployments/{deployment_id}/create_flow_run", json={"state": state})
        run_url = f"/flow_runs/{response.json()['id']}"
        while (state_type := api.get(run_url).json()["state_type"]) != "COMPLETED":
            if state_type in ("FAILED", "CRASHED", "CANCELLED"):
                raise SystemExit(f"The run of deployment {name!r} ended in state {state_type}.")
            time.sleep(0.2)
    return Timing((datetime.now(UTC) - start).total_seconds())


def measure_baselines() -> tuple[Baseline, Baseline]:
    tensorflow = time_command(sys.executable, "-c", "import microlake, tensorflow", repeat_count=3)
    time_command(sys.executable, "-c", _EMPTY_FLOW_SCRIPT)
    empty_flow = time_command(sys.executable, "-c", _EMPTY_FLOW_SCRIPT, repeat_count=3)
    return (
        (print_row("`import tensorflow`", tensorflow), "that import"),
        (print_row("An empty Prefect flow", empty_flow), "the empty flow"),
    )


def benchmark_runs(baseline: Baseline) -> None:
    add_video(Path("short"), 100, 512, next(_SEEDS))
    print_row("First `run` in a new workspace", time_study("short"), *baseline)
    for _ in range(3):
        add_field(Path("small"), (480, 640), next(_SEEDS), has_labels=True)
    print_row("`run` that trains on 3 fields", time_study("small"), *baseline)
    standalone_timings = {
        study: print_row(f"`run`, a new {description}", time_new_file(study), *baseline)
        for study, (description, _) in _INPUTS.items()
    }
    start_s = time.perf_counter()
    with run_service(Path("short")) as address:
        print_row("`serve`, until ready", Timing(time.perf_counter() - start_s), *baseline)
        # These runs use the service's Prefect server instead of starting a temporary one.
        for study, (description, _) in _INPUTS.items():
            label = f"While serving: `run`, a new {description}"
            print_row(label, time_new_file(study), standalone_timings[study], "without")
        timing = time_new_file("short", lambda study: time_call(partial(microlake.run, study)))
        print_row("While serving: `microlake.run`, a new short video", timing, *baseline)
        timing = time_new_file("short", lambda _: time_deployment(address, "Run short", 0))
        print_row("Triggered run, a new short video", timing, *baseline)
        timing = time_new_file("short", lambda _: time_deployment(address, "Watch short", 2))
        print_row("Scheduled run, a new short video", timing, *baseline)
        timing = time_deployment(address, "Watch short", 2)
        print_row("Scheduled run, nothing to do", timing, *baseline)


def benchmark_startup(baseline: Baseline) -> None:
    for label, arguments in {
        "`--help`": ["--help"],
        "`status`": ["status"],
        "`run`, nothing to do": ["run", "short"],
    }.items():
        print_row(label, time_command(*MICROLAKE_COMMAND, *arguments, repeat_count=3), *baseline)
    timing = time_call(lambda: microlake.run("short"), 3)
    print_row("`microlake.run`, nothing to do", timing, *baseline)


def benchmark_data_access(study: str) -> None:
    videos = sorted(Path(study).glob("*.avi"))
    frame_count = microlake.table("gold.dissolution_curves", study).height
    timing = time_call(lambda: [sum(1 for _ in av.open(path).decode(video=0)) for path in videos])
    print_row(f"Decoding the {frame_count:,} frames of the {study} videos", timing)
    baseline = timing, "decoding"
    for name in ("suggest", "export"):
        print_row(f"`{name}`", time_command(*MICROLAKE_COMMAND, name, study), *baseline)
        function = partial(getattr(microlake, name), study)
        print_row(f"`microlake.{name}`", time_call(function), *baseline)
    for name in ("frame", "mask"):
        function = partial(getattr(microlake, name), study, videos[0].name, 60)
        print_row(f"`microlake.{name}`", time_call(function, 3), *baseline)
    table_uri = f"{workspace.get_lake_uri()}/gold/dissolution_curves"
    scan_timing = time_call(lambda: pl.scan_delta(table_uri).filter(study=study).collect(), 3)
    timing = time_call(lambda: microlake.table("gold.dissolution_curves", study), 3)
    print_row("`microlake.table`", timing, scan_timing, "polars' `scan_delta`")


def main() -> None:
    import_baseline, flow_baseline = measure_baselines()
    benchmark_runs(flow_baseline)
    benchmark_startup(import_baseline)
    for study in ("short", "long"):
        benchmark_data_access(study)
    candidate = "paper-tree-100"
    timing = time_command(*MICROLAKE_COMMAND, "compare", "small", "--only", candidate)
    print_row(f"`compare`, {candidate}", timing, *flow_baseline)
    timing = time_call(lambda: microlake.compare("small", only=[candidate]))
    print_row("`microlake.compare`", timing, *flow_baseline)
    os.environ["MICROLAKE_HOME"] += "-demo"
    timing = time_command(*MICROLAKE_COMMAND, "demo")
    print_row("`demo`, in a new workspace", timing, *flow_baseline)


if __name__ == "__main__":
    with use_temporary_workspace():
        main()
