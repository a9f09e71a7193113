"""Score the field checks: simulated artefacts, and false alarms on clean fields.

    python benchmarks/field_checks.py DATA [--only uhcs] [--tuning]

DATA contains bainite, uhcs and superalloy, each with study/ and strokes/. References are fitted
on one, three and all fields with strokes, and checked on the fields without strokes. No
classifier is trained. With --tuning, the fields with strokes are checked against each other.
"""

import re
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median_high

import cv2
import numpy as np
import typer
from phase_accuracy import DATASETS, perturb_image, read_study

from microlake.evaluation import Example
from microlake.microstructure.inspection import inspect_crop
from microlake.microstructure.preprocessing import crop_field
from microlake.microstructure.reference import fit_reference
from microlake.simulate.artefacts import add_blur, add_resin, add_scratch, change_magnification
from microlake.simulate.micrographs import simulate_grey_level_micrograph, simulate_micrograph

ARTEFACTS = {
    "resin, dark": lambda image, seed: add_resin(image, 0.2, 0.2, seed),
    "resin, half as bright": lambda image, seed: add_resin(image, 0.2, 0.5, seed),
    "resin, with filler": lambda image, seed: add_resin(image, 0.4, 0.25, seed, 0.3),
    "resin, coarse, mid-grey": lambda image, seed: add_resin(image, 0.25, 0.8, seed, 0.3),
    "edge, white": lambda image, seed: add_resin(image, 0.1, 3, seed),
    "blur, 2 px": lambda image, seed: add_blur(image, 0.3, 2, seed),
    "blur, 5 px": lambda image, seed: add_blur(image, 0.3, 5, seed),
    "scratch, dark": lambda image, seed: add_scratch(image, 5, 0.5, seed),
    "scratch, bright": lambda image, seed: add_scratch(image, 8, 1.6, seed),
}
FACTORS = (0.5, 1 / 1.5, 1.5, 2)
# An artefact counts as excluded if this fraction of its area is.
MIN_RECALL = 0.8


def simulate_flat_phases(shape, fraction, seed):
    """Return small regions of two flat greys with additive noise: no phase has any texture."""
    rng = np.random.default_rng(seed)
    noise = cv2.GaussianBlur(rng.standard_normal(shape), (0, 0), 7)
    phases = (noise.ravel().argsort().argsort() < fraction * noise.size).reshape(shape)
    image = cv2.GaussianBlur(np.where(phases, 80.0, 170.0), (0, 0), 0.8) + rng.normal(0, 6, shape)
    return image.clip(0, 255).astype(np.uint8), phases.astype(np.uint8)


GENERATORS = {
    "texture": simulate_micrograph,
    "grey-level": simulate_grey_level_micrograph,
    "flat": simulate_flat_phases,
}


def load_fields(data, name, is_tuning):
    """Return the training fields, and the fields to check."""
    if name in GENERATORS:
        fractions = enumerate([0.25] * 3 + [0, 0.05, 0.5, 0.9, 1], 0 if is_tuning else 100)
        fields = [Example(f"{x}", "", *GENERATORS[name]((360, 480), x, i)) for i, x in fractions]
        return fields[:3], fields[3:]
    fields, strokes = read_study(data / name / "study")[0], data / name / "strokes"
    training = [
        replace(x, mask=cv2.imread(strokes / x.source, 0))
        for x in fields
        if (strokes / x.source).exists()
    ]
    held_out = [x for x in fields if not (strokes / x.source).exists()]
    return training, training if is_tuning else held_out


def fit_references(training, is_tuning):
    """Yield each reference with its fields. Without pixel sizes, it has one magnification."""
    sizes_um = [x.pixel_size_um for x in training if x.pixel_size_um]
    size_um = median_high(sizes_um) if sizes_um else None
    usual = [x for x in training if x.pixel_size_um == size_um]
    groups = [usual[:1], usual[-1:], usual[1:4]]
    if not is_tuning and len(training) > 3:
        groups.append(training)
    for group in groups:
        # One pixel size would flag the others, so the reference's range is widened.
        reference = fit_reference(group, size_um)
        if size_um:
            reference = replace(reference, pixel_sizes_um=np.array([0.01, 1]))
        yield reference, group


def inspect_field(field, reference, durations_s):
    crop = crop_field(field.image, field.excluded)
    start_s = time.process_time()
    inspection = inspect_crop(crop, reference, field.pixel_size_um)
    durations_s.append(time.process_time() - start_s)
    return crop.pad_to_field(inspection.artefact_mask, False), inspection.flags


def iter_cases(field, seed, usual_size_um):
    """Yield (title, field, the artefact's mask or the magnification or None)."""
    yield "clean", field, None
    exposures = list(perturb_image(field.image).values())
    yield "clean, other exposure", replace(field, image=exposures[seed % len(exposures)]), None
    for index, (title, add_artefact) in enumerate(ARTEFACTS.items()):
        image, mask = add_artefact(field.image, 10 * seed + index)
        yield title, replace(field, image=image), mask
    if usual_size_um and field.pixel_size_um != usual_size_um:
        factor = usual_size_um / field.pixel_size_um
        if max(factor, 1 / factor) > 1.9:
            yield "real magnification", replace(field, pixel_size_um=None), factor
        return
    if usual_size_um:
        yield "clean, no pixel size", replace(field, pixel_size_um=None), None
    for factor in FACTORS:
        # The upper rows have no scale bar.
        image = change_magnification(field.image[:1000], factor, seed)
        yield f"magnification {factor:.2g}", Example("", "", image, None), factor


def score_case(truth, excluded, flags):
    scores = {"flagged": bool(flags)}
    if truth is None:
        return scores | {"area excluded": excluded.mean()}
    if isinstance(truth, np.ndarray):
        is_excluded = excluded[truth].mean() >= MIN_RECALL
        scores |= {"excluded": is_excluded, "either": is_excluded or bool(flags)}
        return scores | {"other area excluded": excluded[~truth].mean()}
    match = re.search(r"to be ([\d.]+) times", "".join(flags))
    return scores | {"factor within 25%": bool(match) and 0.8 <= float(match[1]) / truth <= 1.25}


def main(data: Path, only: str | None = None, tuning: bool = False):
    cv2.setNumThreads(1)
    for name in [only] if only else [*DATASETS, *GENERATORS]:
        training, fields = load_fields(data, name, tuning)
        references = list(fit_references(training, tuning))
        usual_size_um = references[0][1][0].pixel_size_um
        results, durations_s = defaultdict(list), []
        for seed, field in enumerate(fields, 0 if tuning else 100):
            for title, case, truth in iter_cases(field, seed, usual_size_um):
                for reference, group in references:
                    if not any(field is x for x in group):
                        outcome = inspect_field(case, reference, durations_s)
                        results[title].append(score_case(truth, *outcome))
        print(f"{name}: {len(fields)} fields, median {np.median(durations_s):.3f} s of CPU each")
        for title, rows in results.items():
            scores = (f"{key} {np.mean([row[key] for row in rows]):.1%}" for key in rows[0])
            print(f"  {title} (n = {len(rows)}):", ", ".join(scores))


if __name__ == "__main__":
    typer.run(main)
