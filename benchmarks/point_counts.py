"""Simulate point counts on real micrographs: the true masks answer in place of a person.

    python benchmarks/point_counts.py DATA MAPS [--train] [--only uhcs] [--points 400] [--stopping]

DATA contains the directories uhcs and superalloy. MAPS has a predicted map of each held-out field,
as <set>/<model>/<name>.png, which `--train` writes first. The held-out fields are one specimen.
"""

from itertools import takewhile
from pathlib import Path

import cv2
import numpy as np
import typer
import yaml

from microlake.arrays import UNLABELLED
from microlake.microstructure.counting import sampling
from microlake.microstructure.counting.checkpoints import iter_checkpoints
from microlake.microstructure.counting.estimator import Count, PhaseFit, compute_sequential_interval
from microlake.simulate.studies import save_png

DATASETS = ("uhcs", "superalloy")
# The poor model is the paper's decision tree.
RECIPES = {"good": "texture", "poor": "paper-tree-400"}
# With `--stopping`, a count may continue up to this multiple of the first batch.
MAX_MULTIPLE = 8


def write_maps(data_directory, maps_directory):
    """Train on the labelled fields that are not held out, and predict the others."""
    from phase_accuracy import classify_example, read_study

    from microlake.microstructure.recipe import CANDIDATES
    from microlake.microstructure.training import train_model

    fields, phases = read_study(data_directory / "study")
    is_held_out = [field.mask is None or field.group in ("1", "3", "5") for field in fields]
    examples = [field for field, held_out in zip(fields, is_held_out, strict=True) if not held_out]
    for name, recipe in RECIPES.items():
        model, _ = train_model(examples, phases, CANDIDATES[recipe], lambda _: None)
        for field, held_out in zip(fields, is_held_out, strict=True):
            if held_out:
                save_png(
                    maps_directory / name / field.source, classify_example(field, model).phase_map
                )


def iter_real_maps(data_directory, maps_directory):
    """Yield the predicted and the true map of each field."""
    for path in sorted(maps_directory.glob("*.png")):
        candidates = (data_directory / name / path.name for name in ("truth", "study/labels"))
        yield cv2.imread(path, 0), cv2.imread(next(filter(Path.exists, candidates)), 0)


def read_fields(data_directory, maps_directory):
    """Return the predicted and the true map of each field. Unlabelled pixels are excluded."""
    fields = []
    for predicted, truth in iter_real_maps(data_directory, maps_directory):
        is_excluded = (truth == UNLABELLED) | (predicted == UNLABELLED)
        predicted[is_excluded] = truth[is_excluded] = UNLABELLED
        fields.append((predicted, truth))
    return fields


def iter_counts(fields, phase_count, planned_count, point_count, trial_count, rng):
    """Yield `trial_count` independent counts of `point_count` points."""
    strata = [sampling.assign_strata(predicted) for predicted, _ in fields]
    shares = np.array([sampling.measure_strata(plane, phase_count) for plane in strata])
    phase_shares = shares.mean(axis=0).reshape(phase_count, -1).sum(axis=1)
    empty = np.zeros(len(fields), int)
    indices = np.array(
        [sampling.assign_fields(empty, point_count, rng) for _ in range(trial_count)]
    )
    point_strata, weights, answers = (np.zeros(indices.shape, kind) for kind in (int, float, int))
    for index, (plane, (_, truth)) in enumerate(zip(strata, fields, strict=True)):
        selection = indices == index
        *pixels, weight = sampling.draw_points(plane, plane < 0, phase_shares, selection.sum(), rng)
        point_strata[selection], answers[selection] = plane[*pixels], truth[*pixels]
        weights[selection] = weight / np.mean(plane >= 0)
    for columns in zip(indices, point_strata, weights, answers, strict=True):
        yield Count(shares, *columns, planned_count)


def score_planned_counts(counts, phase, truth):
    """Return the coverage, the bias, the half-width, and the savings over a plain count."""
    fractions = np.array([PhaseFit(count, phase).fraction for count in counts])
    lower, upper = np.transpose([compute_sequential_interval(count, phase) for count in counts])
    half_width = np.mean(upper - lower) / 2
    plain_variance = truth * (1 - truth) / len(counts[0])
    return (
        f"{np.mean((lower <= truth) & (truth <= upper)):.1%}",
        f"{100 * (fractions.mean() - truth):+.2f}",
        f"{100 * half_width:.1f}",
        f"{plain_variance / np.mean((fractions - truth) ** 2):.1f}",
        f"{plain_variance * (1.96 / half_width) ** 2:.1f}",
    )


def score_optional_stopping(counts, phase, truth):
    """Return how often any interval, after any point, lies below the truth, and above it.

    Between checkpoints the interval contains that of the last one, so only these need a test.
    """
    checkpoints = iter_checkpoints(counts[0].planned_count)
    sizes = [size for size, _ in takewhile(lambda x: x[0] <= len(counts[0]), checkpoints) if size]
    bounds = np.array(
        [
            [compute_sequential_interval(count.select_points(slice(size)), phase) for size in sizes]
            for count in counts
        ]
    )
    misses = (bounds[..., 1] < truth, bounds[..., 0] > truth)
    return [f"{is_miss.any(axis=1).mean():.1%}" for is_miss in misses]


def main(
    data: Path,
    maps: Path,
    train: bool = False,
    only: str = "",
    points: int = 400,
    trials: int = 1000,
    stopping: bool = False,
    seed: int = 0,
):
    titles = "Coverage | Bias | Half-width | Saving, same error | Saving, same interval"
    titles = "Ever below | Ever above" if stopping else titles
    print(f"| Set | Model, accuracy | Phase | True % | {titles} |")
    print("|---" * (titles.count("|") + 5) + "|")
    for dataset in [only] if only else DATASETS:
        if train:
            write_maps(data / dataset, maps / dataset)
        phases = yaml.safe_load((data / dataset / "study/study.yaml").read_bytes())["phases"]
        for model in RECIPES:
            fields = read_fields(data / dataset, maps / dataset / model)
            accuracy = np.mean([np.mean((a == b)[b != UNLABELLED]) for a, b in fields])
            point_count, rng = (
                points * (MAX_MULTIPLE if stopping else 1),
                np.random.default_rng(seed),
            )
            counts = list(iter_counts(fields, len(phases), points, point_count, trials, rng))
            for phase, name in enumerate(phases):
                truth = np.mean([np.mean(mask[mask != UNLABELLED] == phase) for _, mask in fields])
                score_counts = score_optional_stopping if stopping else score_planned_counts
                cells = (dataset, f"{model}, {accuracy:.2f}", name, f"{100 * truth:.1f}")
                print(
                    "|", " | ".join([*cells, *score_counts(counts, phase, truth)]), "|", flush=True
                )


if __name__ == "__main__":
    typer.run(main)
