"""Score end-to-end runs on the real recording of silica in slag.

    python benchmarks/real_recording.py DATA [--prompts none|point|outlines]

DATA contains silica-slag, with study/ and truth/. Labelled frames are not scored.
"""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import polars as pl
import typer

import microlake

_POINT_FRAME, _OUTLINED_FRAMES = 20, range(2, 111, 11)


def write_labels(prompts, directory, truth_directory, truth):
    directory.mkdir(parents=True)
    if prompts == "point":
        point = truth.filter(frame=_POINT_FRAME).select("x_px", "y_px").row(0)
        shapes = [{"label": "particle", "shape_type": "point", "points": [point]}]
        (directory / f"{_POINT_FRAME:06d}.json").write_text(json.dumps({"shapes": shapes}))
    for frame in _OUTLINED_FRAMES if prompts == "outlines" else ():
        (truth_directory / "outlines" / f"{frame:06d}.png").copy_into(directory)


def print_scores(curve, truth):
    rows = curve.join(truth, on="frame", suffix="_true").filter(pl.col("status") != "manual")
    true_px = pl.col("diameter_px_true")
    squared_distance = (pl.col("centre_x_px") - pl.col("x_px")) ** 2
    squared_distance += (pl.col("centre_y_px") - pl.col("y_px")) ** 2
    rows = rows.with_columns(
        is_on_particle=(squared_distance.sqrt() < true_px / 2).fill_null(False),
        is_measured=pl.col("status") == "measured",
        error=(pl.col("diameter_px") / true_px - 1).abs().fill_null(1),
    )
    large_rows = rows.filter(true_px >= 20)
    is_hit = large_rows["is_on_particle"]
    print(f"On the particle in {is_hit.mean():.0%} of the frames of 20 px or more")
    print(f"On it and measured in {(is_hit & large_rows['is_measured']).mean():.0%}")
    print(f"Median error {large_rows['error'].median():.1%}")
    misplaced = rows.filter(is_measured=True, is_on_particle=False)
    print(f"Measured elsewhere: {misplaced.height} frames")
    print(f"Dissolved from frame {curve.filter(status='dissolved')['frame'].min()}")


def main(data: Path, prompts: Literal["none", "point", "outlines"] = "none"):
    truth_directory = data / "silica-slag" / "truth"
    truth = pl.read_csv(truth_directory / "silica.csv")
    with TemporaryDirectory() as temporary_directory:
        os.environ["MICROLAKE_HOME"] = str(Path(temporary_directory, "home"))
        study = (data / "silica-slag" / "study").copy(Path(temporary_directory, "silica"))
        write_labels(prompts, study / "labels" / "silica", truth_directory, truth)
        outcome = microlake.run(study, Path(temporary_directory, "results"))
        print_scores(microlake.table("gold.dissolution_curves", study.name), truth)
        print(f"Flags: {outcome.flags}; rejects: {outcome.rejects}; held out: {outcome.metrics}")


if __name__ == "__main__":
    typer.run(main)
