"""Score the phase classifiers on real micrographs, without a lake or a server.

    python benchmarks/phase_accuracy.py DATA [--only bainite] [--recipe NAME]

DATA contains the directories bainite, uhcs and superalloy, each with a study/ subdirectory.
"""

import csv
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import typer
import yaml

from microlake.arrays import UNLABELLED
from microlake.errors import UsageError
from microlake.evaluation import Example
from microlake.formats.labels.reader import Target, read_labels
from microlake.microstructure.fields import classify_field
from microlake.microstructure.metrics import compute_confusion_matrix, compute_metrics
from microlake.microstructure.recipe import CANDIDATES
from microlake.microstructure.training import train_model

DATASETS = ("bainite", "uhcs", "superalloy")


def read_study(study):
    """Return an Example per field (`mask` is None if it is unlabelled), and the phase names."""
    settings = yaml.safe_load((study / "study.yaml").read_bytes())
    sheet_path = study / "samples.csv"
    rows = csv.DictReader(sheet_path.read_text().splitlines()) if sheet_path.exists() else []
    rows = {row["file"]: row for row in rows}
    images = {path.name: cv2.imread(path, 0) for path in sorted(study.glob("*.png"))}
    files = {f"labels/{path.name}": path for path in (study / "labels").iterdir()}
    targets = {name: Target(*image.shape, None) for name, image in images.items()}
    masks = {x.source: x.mask for x in read_labels(files, targets, settings["phases"], None)}
    fields = []
    for name, image in images.items():
        excluded, row = np.zeros(image.shape, bool), rows.get(name, {})
        for box in settings.get("ignore", []):
            excluded[box["top"] : box["bottom"], box["left"] : box["right"]] = True
        if name in masks:
            masks[name] = np.where(excluded, np.uint8(UNLABELLED), masks[name])
        pixel_size_um = float(row["pixel_size_um"]) if row else None
        group = row.get("fold", name)
        fields.append(Example(name, group, image, masks.get(name), None, excluded, pixel_size_um))
    return fields, settings["phases"]


def classify_example(field, model):
    return classify_field(field.image, model, field.excluded, field.pixel_size_um)


def print_metrics(title, metrics):
    names = ("accuracy", "mean_iou", "fraction_error", "paper_split/accuracy")
    print(f"  {title}:", ", ".join(f"{x} {metrics[x]:.4f}" for x in names if x in metrics))
    for prefix in ("iou", "fraction_bias", "fraction_error", "fraction_unchecked"):
        values = [f"{x:.3f}" for name, x in metrics.items() if name.startswith(f"{prefix}/")]
        print(f"    {prefix}:", *values)


def score_maps(masks, maps, phases):
    """A labelled pixel that the model excluded counts as an error."""
    pairs = [
        (mask, np.where(predicted == UNLABELLED, (mask + 1) % len(phases), predicted))
        for mask, predicted in zip(masks, maps, strict=True)
    ]
    return compute_metrics([compute_confusion_matrix(*pair, len(phases)) for pair in pairs])


def perturb_image(image):
    scaled = image / 255
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in image.shape), indexing="ij")
    perturbed = {
        "gain 0.8": scaled * 0.8,
        "gain 1.2": scaled * 1.2,
        "gamma 0.8": scaled**0.8,
        "gamma 1.25": scaled**1.25,
        "vignette 25%": scaled * (1 - 0.25 * (y**2 + x**2) / 2),
    }
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 75])[1]
    images = {name: np.round(255 * v.clip(0, 1)).astype(np.uint8) for name, v in perturbed.items()}
    return images | {"JPEG 75": cv2.imdecode(encoded, 0)}


def print_robustness(fields, model):
    shifts, flagged_count = {}, 0
    for field in fields:
        baseline = classify_example(field, model).fractions[1]
        for name, image in perturb_image(field.image).items():
            result = classify_example(replace(field, image=image), model)
            shifts.setdefault(name, []).append(100 * (result.fractions[1] - baseline))
            flagged_count += bool(result.flags)
    for name, values in shifts.items():
        print(f"  {name}: {np.mean(values):+.1f} points, at most {np.abs(values).max():.1f}")
    print(f"  flagged: {flagged_count} of {len(fields) * len(shifts)}")


def score_dataset(directory, recipe):
    fields, phases = read_study(directory / "study")
    examples = [field for field in fields if field.mask is not None]
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    model, evaluation = train_model(examples, phases, recipe)
    wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
    print(
        f"  trained in {wall_s:.0f} s ({cpu_s:.0f} s of CPU in this process). {evaluation.protocol}"
    )
    print_metrics("held out", evaluation.metrics)
    if directory.name == "superalloy":
        truths = {path.name: cv2.imread(path, 0) for path in (directory / "truth").glob("*.png")}
        test_fields = [field for field in fields if field.source in truths]
        maps = [classify_example(field, model).phase_map for field in test_fields]
        masks = [truths[field.source] for field in test_fields]
        print_metrics("truth/", score_maps(masks, maps, phases))
    return fields, model, evaluation


def main(
    data: Path,
    only: str | None = None,
    recipe: str = typer.Option("texture", help=", ".join(CANDIDATES)),
    full_grid: bool = typer.Option(False, help="Search the full grid on the paper's split."),
):
    settings = CANDIDATES[recipe].model_copy(update={"search_points": None} if full_grid else {})
    for name in [only] if only else DATASETS:
        print(f"{name}, {recipe}")
        try:
            fields, model, evaluation = score_dataset(data / name, settings)
        except UsageError as error:
            print(f"  {error}")
            continue
        print(*(text for key, text in evaluation.texts.items() if key.startswith("hyper")))
        if name == "bainite" and recipe.startswith("texture"):
            print_robustness(fields, model)


if __name__ == "__main__":
    typer.run(main)
