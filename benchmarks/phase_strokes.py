"""Score and time training from strokes on real micrographs, and on simulated phase fractions.

    python benchmarks/phase_strokes.py accuracy DATA
    python benchmarks/phase_strokes.py fractions
    python benchmarks/phase_strokes.py training DATA OTHER_MICROLAKE

DATA contains bainite, uhcs and superalloy, each with study/ and strokes/.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import typer
from phase_accuracy import DATASETS, read_study, score_maps

from microlake.arrays import UNLABELLED
from microlake.evaluation import Example
from microlake.formats.media.base import Plane
from microlake.formats.media.pixel_values import compute_chroma, render_plane
from microlake.microstructure.fields import classify_field
from microlake.microstructure.interactive import InteractiveClassifier
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.training import train_model
from microlake.simulate import micrographs

CORRECTION_COUNT = 40
app = typer.Typer()


def split_dataset(directory):
    """Return the training fields with full labels, the test fields, and the phases."""
    fields, phases = read_study(directory / "study")
    labelled = [field for field in fields if field.mask is not None]
    if directory.name == "bainite":
        # Its strokes lie in all three masks, so these are not held out.
        return labelled, labelled, phases
    if directory.name == "uhcs":
        return *([x for x in labelled if int(x.group) % 2 == odd] for odd in (0, 1)), phases
    truths = {path.name: cv2.imread(path, 0) for path in (directory / "truth").glob("*.png")}
    return (
        labelled,
        [replace(x, mask=truths[x.source]) for x in fields if x.source in truths],
        phases,
    )


def read_strokes(directory, field):
    path = directory / "strokes" / field.source
    return replace(field, mask=cv2.imread(path, 0) if path.exists() else field.mask | UNLABELLED)


def print_scores(title, fields, predict_map, phases):
    scores = score_maps([x.mask for x in fields], list(map(predict_map, fields)), phases)
    print(f"  {title}: accuracy {scores['accuracy']:.3f}, mean IoU {scores['mean_iou']:.3f}")


def score_training(title, examples, test_fields, phases):
    model, _ = train_model(examples, phases, PhaseRecipe())

    def predict_map(field):
        return classify_field(field.image, model, field.excluded, field.pixel_size_um).phase_map

    print_scores(title, test_fields, predict_map, phases)


def find_largest_error(fields, maps):
    """Return the field index, true phase and mask of the largest connected error."""
    candidates = []
    for index, (field, predicted) in enumerate(zip(fields, maps, strict=True)):
        for phase in np.unique(field.mask[field.mask != UNLABELLED]):
            errors = (field.mask == phase) & (predicted != phase)
            count, labels, statistics, _ = cv2.connectedComponentsWithStats(errors.view(np.uint8))
            if count > 1:
                largest = 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()
                candidates.append((statistics[largest, -1], index, phase, labels == largest))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def draw_stroke(region, rng):
    """Return the part inside `region` of a 60 x 5 px stroke through one of its inner pixels."""
    distances = cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3)
    centre = rng.choice(np.argwhere(distances >= distances.max() / 2))[::-1]
    angle = rng.uniform(0, np.pi)
    offset = (30 * np.array([np.cos(angle), np.sin(angle)])).astype(int)
    stroke = cv2.line(np.zeros(region.shape, np.uint8), centre - offset, centre + offset, 1, 5)
    return region & (stroke > 0)


def correct_errors(fields, examples, phases):
    """Return the classifier after the corrections, and the seconds from each stroke to its map."""
    classifier = InteractiveClassifier(phases, PhaseRecipe())
    rng, times_s = np.random.default_rng(0), []
    for example in examples:
        classifier.set_labels(example)
    for _ in range(CORRECTION_COUNT):
        index, phase, region = find_largest_error(fields, map(classifier.predict_map, fields))
        examples[index].mask[draw_stroke(region, rng)] = phase
        start_s = time.perf_counter()
        classifier.set_labels(examples[index])
        classifier.predict_map(fields[index])
        times_s.append(time.perf_counter() - start_s)
    return classifier, times_s


@app.command("accuracy")
def score_strokes(data: Path, only: str | None = None):
    for name in [only] if only else DATASETS:
        fields, test_fields, phases = split_dataset(data / name)
        print(name, fields[0].image.shape)
        examples = [read_strokes(data / name, field) for field in fields]
        score_training("strokes", examples, test_fields, phases)
        classifier, times_s = correct_errors(fields, examples, phases)
        print_scores(f"{CORRECTION_COUNT} more", test_fields, classifier.predict_map, phases)
        print(f"  stroke to map: median {np.median(times_s):.2f} s, at most {max(times_s):.2f} s")
        if fields is not test_fields:
            score_training("full labels", fields, test_fields, phases)


@app.command("fractions")
def score_fractions():
    """Print the error in points on fields of 0 to 100%, after training on two fields of 25%."""
    for simulate in (
        micrographs.simulate_grey_level_micrograph,
        micrographs.simulate_tinted_micrograph,
        micrographs.simulate_micrograph,
    ):
        examples, errors = [], []
        for seed, fraction in enumerate([0.25, 0.25, *np.linspace(0, 1, 11)], start=100):
            pixels, mask = simulate((480, 640), fraction, seed)
            image, chroma = render_plane(Plane(pixels)), compute_chroma(Plane(pixels))
            examples.append(Example(str(seed), str(seed), image, mask, chroma=chroma))
        model, _ = train_model(examples[:2], ["first", "second"], PhaseRecipe())
        for example in examples[2:]:
            field = classify_field(example.image, model, chroma=example.chroma)
            error = 100 * (field.fractions[1] - example.mask.mean())
            errors.append(f"{error:+.1f}{' (flagged)' * bool(field.flags)}")
        print(simulate.__name__, *errors)


def time_run(command, directory):
    """Return the seconds of `command run` on the strokes of `directory`, and of its training."""
    with TemporaryDirectory() as root:
        study, home = Path(root, "study"), Path(root, "home")
        shutil.copytree(directory / "study", study, ignore=shutil.ignore_patterns("labels"))
        study.chmod(0o755)
        shutil.copytree(directory / "strokes", study / "labels")
        environment, start_s = os.environ | {"MICROLAKE_HOME": str(home)}, time.perf_counter()
        subprocess.run([command, "run", study], env=environment, capture_output=True, check=False)
        run_s = time.perf_counter() - start_s
        with closing(sqlite3.connect(next(home.rglob("mlflow.db")))) as database:
            query = "select max(end_time - start_time) from runs where status = 'FINISHED'"
            return np.array([run_s, database.execute(query).fetchone()[0] / 1000])


@app.command("training")
def time_training(data: Path, other_command: Path):
    for name in DATASETS:
        commands = (Path(sys.executable).with_name("microlake"), other_command)
        own_s, other_s = (time_run(command, data / name) for command in commands)
        print(
            name, "(run, training):", own_s.round(1), other_s.round(1), (own_s / other_s).round(2)
        )


if __name__ == "__main__":
    app()
