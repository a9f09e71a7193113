"""Run microlake on simulated videos of unseen appearances, half with a distractor or a fault.

    python benchmarks/unseen_videos.py DIRECTORY [--count 200] [--first 0] [--training-seed N]

Videos are rendered into DIRECTORY once, and cached. With a training seed, only the clean videos are
measured, by a model that is trained on 30 labels of six further videos.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import typer
from unseen_scenes import APPEARANCES, PIXEL_SIZE_UM, SATURATION_INDEX, Scene

import microlake
from microlake.formats.media.video_writer import write_video
from microlake.simulate.studies import save_png

_FIRST_LABELLED_SEED = 1200


def write_study(study, cache_directory, scenes, labelled_scenes):
    study.mkdir()
    cache_directory.mkdir(parents=True, exist_ok=True)
    for scene in (*scenes, *labelled_scenes):
        if not (path := cache_directory / f"{scene.seed}.avi").exists():
            frames = (scene.render_frame(frame)[0] for frame in range(len(scene.times_s)))
            temporary_path = path.with_stem("draft")
            write_video(temporary_path, frames, scene.frames_per_s)
            temporary_path.rename(path)
        path.copy_into(study)
    for scene in labelled_scenes:
        for frame in np.linspace(0, 0.9 * len(scene.times_s), 5, dtype=int):
            mask = scene.render_frame(frame)[1] * np.uint8(255)
            save_png(study / "labels" / str(scene.seed) / f"{frame:06d}.png", mask)
    # Each video is a separate series, so that the repeat check cannot detect its fault.
    rows = [f"{scene.seed}.avi,series {scene.seed}" for scene in (*scenes, *labelled_scenes)]
    (study / "samples.csv").write_text("\n".join(["file,series", *rows]))


def score_scene(scene, results, fits, curves):
    source = f"{scene.seed}.avi"
    curve, result = curves.filter(source=source).sort("frame"), results.filter(source=source)
    diffusivity = fits.filter(source=source, law="invariant_field")["diffusivity_m2_s"].to_list()
    true_um = scene.diameters_um

    def compute_errors(column, low_um, high_um):
        """Return relative errors for true diameters in the range, with 1 for a missing value."""
        is_selected = (true_um > low_um) & (true_um <= high_um)
        errors = abs(curve[column].to_numpy()[is_selected] / true_um[is_selected] - 1)
        return np.nan_to_num(errors, nan=1).tolist()

    return {
        "seed": scene.seed,
        "appearance": scene.appearance,
        "fault": scene.fault or "clean",
        "overlay": scene.has_overlay,
        "d_error": (next(iter(diffusivity), None) or 0) / scene.diffusivity_m2_s - 1,
        "flags": " ".join(result["flags"][0]),
        "per_frame": compute_errors("diameter_um", 100, np.inf),
        "smooth": compute_errors("diameter_smooth_um", 100, np.inf),
        "small": compute_errors("diameter_smooth_um", 30, 100),
    }


def print_scores(scores):
    scores = scores.with_columns(
        is_flagged=pl.col("flags") != "", is_wrong=pl.col("d_error").abs() > 0.1
    )
    clean = scores.filter(fault="clean")
    unflagged_errors = scores.filter(is_wrong=True, is_flagged=False)
    print(f"Unflagged D more than 10% off: {unflagged_errors.height} of {scores.height}")
    print(f"Clean videos flagged: {clean['is_flagged'].sum()} of {clean.height}")
    groups = {"all": clean} | {name: clean.filter(appearance=name) for name in APPEARANCES}
    for name, rows in groups.items():
        raw, smooth, small = (
            np.mean([error for errors in rows[column].to_list() for error in errors])
            for column in ("per_frame", "smooth", "small")
        )
        print(
            f"{name}: above 100 µm {raw:.2%} per frame, {smooth:.2%} smooth;"
            f" 30 to 100 µm {small:.1%} smooth"
        )
    for row in scores.filter(pl.col("is_flagged") | pl.col("is_wrong")).iter_rows(named=True):
        print(
            "{seed} {appearance} {fault} overlay={overlay} {d_error:+.1%} {flags:.90}".format(**row)
        )


def main(directory: Path, count: int = 200, first: int = 0, training_seed: int | None = None):
    scenes, labelled_scenes = [Scene(seed) for seed in range(first, first + count)], []
    settings = {"pixel_size_um": PIXEL_SIZE_UM, "kinetics.k": SATURATION_INDEX}
    if training_seed is not None:
        scenes = [scene for scene in scenes if not scene.fault]
        labelled_scenes = [
            Scene(_FIRST_LABELLED_SEED + 2 * index) for index in range(len(APPEARANCES))
        ]
        settings["particles.seed"] = training_seed
    with TemporaryDirectory() as temporary_directory:
        os.environ["MICROLAKE_HOME"] = str(Path(temporary_directory, "home"))
        study = Path(temporary_directory, "unseen")
        write_study(study, directory, scenes, labelled_scenes)
        microlake.run(study, Path(temporary_directory, "results"), settings=settings)
        names = ("gold.results", "gold.dissolution_kinetics", "gold.dissolution_curves")
        tables = [microlake.table(name, study.name) for name in names]
    print_scores(pl.DataFrame([score_scene(scene, *tables) for scene in scenes]))


if __name__ == "__main__":
    typer.run(main)
