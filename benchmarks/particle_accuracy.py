"""Score particle measurement against ground truth, without the lake or a server.

    python benchmarks/particle_accuracy.py DATA [--only slag-campaign] [--no-labels] [--compare]

DATA contains slag-campaign, ventricle and tem-particles, each with study/ and truth/.
"""

import csv
import time
from pathlib import Path

import av
import cv2
import numpy as np
import typer

from microlake.arrays import ArrayVideo
from microlake.evaluation import Example
from microlake.particles.curves import classify_frames
from microlake.particles.model import load_model
from microlake.particles.outlines import compute_equivalent_diameter
from microlake.particles.recipe import CANDIDATES, STARTER_DIRECTORY, ParticleRecipe
from microlake.particles.tracking import track_particle
from microlake.particles.training.scoring import score_model
from microlake.particles.training.trainer import evaluate_recipe, train_model

DATASETS = ("slag-campaign", "ventricle", "tem-particles")


def read_sample_sheet(study):
    path = study / "samples.csv"
    rows = csv.DictReader(path.read_text().splitlines()) if path.exists() else []
    return {row["file"]: row for row in rows}


def read_video(path):
    with av.open(path) as video:
        return ArrayVideo(frame.to_ndarray(format="gray") for frame in video.decode(video=0))


def read_mask(path):
    return (cv2.imread(path, cv2.IMREAD_GRAYSCALE) > 0).view(np.uint8)


def read_still_examples(study, directory):
    specimens = {name: row.get("specimen") for name, row in read_sample_sheet(study).items()}
    return [
        Example(
            path.name,
            specimens.get(path.name, path.name),
            cv2.imread(study / path.name, cv2.IMREAD_GRAYSCALE),
            read_mask(path),
        )
        for path in sorted(directory.glob("*.png"))
    ]


def read_labelled_examples(study):
    examples = read_still_examples(study, study / "labels")
    for directory in sorted(filter(Path.is_dir, (study / "labels").iterdir())):
        name = f"{directory.name}.avi"
        video = read_video(study / name)
        for path in sorted(directory.glob("*.png")):
            ((frame, image),) = video.read_frames([int(path.stem)])
            examples.append(Example(name, name, image, read_mask(path), frame, video=video))
    return examples


def compute_video_errors(path, truth_csv, pixel_size_um, model):
    """Return per frame: true diameter, raw and smooth relative error (1 if missing), status."""
    _, time_s, true_um = np.loadtxt(truth_csv, delimiter=",", skiprows=1).T
    outlines = track_particle(read_video(path), model).outlines
    diameter_px = np.array(
        [compute_equivalent_diameter(item.area_px) if item else np.nan for item in outlines]
    )
    confidence = np.array([item.confidence if item else 0 for item in outlines])
    curve = classify_frames(
        time_s, diameter_px, confidence, np.zeros(len(time_s), bool), is_complete=True
    )
    ratios = np.array([curve.diameter_px, curve.smooth_px]) * pixel_size_um / true_um.clip(1e-9)
    return true_um, *np.nan_to_num(abs(ratios - 1), nan=1), curve.status


def print_video_errors(name, results):
    true_um, raw_error, smooth_error, status = map(np.concatenate, zip(*results, strict=True))
    is_large, is_small = true_um > 100, (true_um >= 30) & (true_um <= 100)
    print(
        f"  {name}: above 100 µm {raw_error[is_large].mean():.2%} per frame,"
        f" {smooth_error[is_large].mean():.2%} smooth;"
        f" 30 to 100 µm {smooth_error[is_small].mean():.1%} smooth;"
        f" {np.sum(status[true_um == 0] == 'measured')} measured after the end"
    )


def score_videos(directory, model, should_train):
    study, results = directory / "study", []
    for name, row in read_sample_sheet(study).items():
        stem = Path(name).stem
        if not (should_train and (study / "labels" / stem).is_dir()):
            truth = directory / "truth" / f"{stem}.csv"
            pixel_size_um = float(row["pixel_size_um"])
            results.append(compute_video_errors(study / name, truth, pixel_size_um, model))
            print_video_errors(stem, results[-1:])
    print_video_errors("all", results)


def format_metrics(metrics):
    return ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())


def score_dataset(directory, should_train):
    model = load_model(STARTER_DIRECTORY)
    if should_train:
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        model, evaluation = train_model(
            read_labelled_examples(directory / "study"), ParticleRecipe()
        )
        wall_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
        summary = format_metrics(evaluation.metrics)
        print(f"  training: {wall_s:.0f} s ({cpu_s:.0f} s of CPU); {summary}")
    if truth := read_still_examples(directory / "study", directory / "truth"):
        print(f"  truth: {format_metrics(score_model(model, truth, '').metrics)}")
    else:
        score_videos(directory, model, should_train)


def main(data: Path, only: list[str] = DATASETS, labels: bool = True, compare: bool = False):
    for name in only:
        print(name)
        if not compare:
            score_dataset(data / name, labels)
            continue
        examples = read_labelled_examples(data / name / "study")
        for candidate, recipe in CANDIDATES.items():
            start_cpu_s = time.process_time()
            metrics = evaluate_recipe(examples, recipe).metrics
            cpu_s = time.process_time() - start_cpu_s
            print(f"  {candidate} ({cpu_s:.0f} s of CPU): {format_metrics(metrics)}")


if __name__ == "__main__":
    typer.run(main)
