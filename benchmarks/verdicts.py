"""How often a specimen just outside its limit passes, by each route to a verdict.

    python benchmarks/verdicts.py labels|manual|points [--trials N]
    python benchmarks/verdicts.py real DATA MAPS

Only `real` uses images: DATA and MAPS are those of point_counts.py.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import typer
from point_counts import iter_real_maps
from scipy.special import expit, logit

from microlake.arrays import UNLABELLED
from microlake.microstructure.counting.estimator import Count, estimate_fraction
from microlake.microstructure.counting.sampling import BAND_COUNT
from microlake.microstructure.evidence import CountEvidence, MapEvidence
from microlake.microstructure.manual import count_confusion
from microlake.microstructure.model_error import ModelError
from microlake.microstructure.recipe import Limit
from microlake.microstructure.specimens import assess_specimen

app = typer.Typer()
# How far outside its limit a specimen is, in percent.
EXCESS_PERCENT = 0.01


@dataclass(frozen=True)
class Model:
    """A classifier whose two error rates vary by specimen and by field, on the logit scale."""

    false_positive: float
    miss: float
    specimen_scatter: float
    field_scatter: float
    # The shift of that logit towards the labelled fraction, per unit of distance from it.
    pull: float = 0

    def simulate_counts(self, rng, fractions, labelled_fraction):
        """Return confusion counts (fields, 3, 2) for the fields of one specimen."""
        shift = self.specimen_scatter * rng.normal() + self.pull * (labelled_fraction - fractions)
        shift += self.field_scatter * rng.normal(size=len(fractions))
        added = (1 - fractions) * expit(logit(self.false_positive) + shift)
        missed = fractions * expit(logit(self.miss) - shift)
        rows = [1 - fractions - added, added, missed, fractions - missed, 0 * shift, 0 * shift]
        return np.round(1e6 * np.transpose(rows)).astype(int).reshape(-1, 3, 2)


MODELS = {
    "good": Model(0.01, 0.02, 0.2, 0.2),
    "poor": Model(0.24, 0.09, 0.3, 0.3),
    "biased by -8 points": Model(0.01, 0.3, 0.2, 0.1),
    "one error per specimen": Model(0.05, 0.1, 0.7, 0.05),
    "drawn to the labelled fraction": Model(0.03, 0.05, 0.2, 0.2, pull=3),
}


def sample_fields(rng, mean, std, count):
    size = mean * (1 - mean) / std**2 - 1
    return rng.beta(mean * size, (1 - mean) * size, count)


def is_passed(maps, count=None, **limit):
    return assess_specimen(maps, Limit(**limit), count).verdict == "pass"


def fit_error(rng, model, field_count, specimen_count):
    groups = np.array_split(sample_fields(rng, 0.25, 0.04, field_count), specimen_count)
    counts = np.concatenate([model.simulate_counts(rng, group, 0.25) for group in groups])
    return ModelError.fit(counts, 1, specimen_count)


def run_label_trial(rng, model, field_count, specimen_count, mean):
    """Return whether the bounds meet three limits that the truth just misses, and a distant one."""
    error = fit_error(rng, model, field_count, specimen_count)
    # The fields hardly differ, so that their scatter does not hide the model's error.
    fractions = sample_fields(rng, mean, 0.005, 8)
    predicted = model.simulate_counts(rng, fractions, 0.25)[:, :, 1].sum(axis=1) / 1e6
    maps = MapEvidence(predicted, np.full((8, 2), np.nan), error)
    result, field_upper = assess_specimen(maps, Limit()), maps.bound_fields()[1]
    return (
        result.upper < mean,
        result.lower > mean,
        field_upper.max() < fractions.max(),
        result.upper < mean + 0.15,
    )


@app.command()
def labels(trials: int = 1000, only: str = ""):
    """Fields labelled at about 25%, and specimens of 5, 25 and 70%."""
    rng, worst = np.random.default_rng(0), 0
    print("% passed: over the maximum / under the minimum / a field over / 15 points inside")
    for name in filter(lambda name: name.startswith(only), MODELS):
        print(name)
        for counts in [(1, 1), (2, 2), (3, 1), (3, 3), (12, 12)]:
            cells = []
            for mean in (0.05, 0.25, 0.7):
                passes = [run_label_trial(rng, MODELS[name], *counts, mean) for _ in range(trials)]
                rates = 100 * np.mean(passes, axis=0)
                cells.append(f"{mean:.0%}: " + " /".join(f"{rate:5.1f}" for rate in rates))
                worst = max(worst, *rates[:3])
            print("  {:2} fields of {:2} specimens:".format(*counts), *cells, sep="  ")
    print(f"At most {worst:.1f}% of specimens outside their limit passed.")


@app.command()
def manual(trials: int = 10_000):
    """Every field is fully labelled, so that only the choice of fields is uncertain."""
    rng = np.random.default_rng(0)
    for mean, std in [(0.5, 0.05), (0.2, 0.04), (0.03, 0.02)]:
        for field_count in (3, 10):
            fields = sample_fields(rng, mean, std, (trials, field_count))
            evidence = (MapEvidence(row, np.column_stack([row, row]), None) for row in fields)
            rate = np.mean(
                [is_passed(x, max_percent=100 * mean - EXCESS_PERCENT) for x in evidence]
            )
            print(f"{field_count:2} fields of {mean:.0%} ± {std:.0%}: {rate:.1%} passed")


def simulate_count(rng, counts, point_count):
    """Return a uniform count, with a first batch of 100 points, of the fields with `counts`."""
    cells = counts[:, :2].reshape(-1, 4) / counts.sum(axis=(1, 2))[:, None]
    fields = np.arange(point_count) % len(counts)
    drawn = (rng.random(point_count)[:, None] > cells.cumsum(axis=1)[fields, :3]).sum(axis=1)
    shares = np.zeros((len(counts), 2 * BAND_COUNT))
    shares[:, ::BAND_COUNT] = cells.reshape(-1, 2, 2).sum(axis=1)
    return Count(shares, fields, drawn % 2 * BAND_COUNT, np.ones(point_count), drawn // 2, 100)


def run_count_trial(rng, model, field_count, std):
    """Return whether the specimen passes at any of five looks, or from labelled fields alone."""
    counts = model.simulate_counts(rng, sample_fields(rng, 0.25, std, field_count), 0.25)
    predicted, sources = counts[:, :, 1].sum(axis=1) / 1e6, list(map(str, range(field_count)))
    maps = MapEvidence(predicted, np.full((field_count, 2), np.nan), fit_error(rng, model, 3, 3))
    count, limit = simulate_count(rng, counts, 1600), {"max_percent": 25 - EXCESS_PERCENT}
    for point_count in (100, 200, 400, 800, 1600):
        estimate = estimate_fraction(count.select_points(slice(point_count)), 1, sources)
        if is_passed(maps, CountEvidence.from_estimate(estimate, sources), **limit):
            return True
    return is_passed(maps, **limit)


@app.command()
def points(trials: int = 400, only: str = ""):
    """A user counts until the specimen passes. The constant model sees no second phase."""
    rng = np.random.default_rng(0)
    models = {
        "good": MODELS["good"],
        "poor": MODELS["poor"],
        "constant": Model(1e-5, 1 - 1e-5, 0, 0),
    }
    for name in filter(lambda name: name.startswith(only), models):
        for field_count, std in [(5, 0.005), (3, 0.05), (5, 0.1)]:
            passes = [run_count_trial(rng, models[name], field_count, std) for _ in range(trials)]
            print(f"{name}, {field_count} fields of 25% ± {std:.1%}: {np.mean(passes):.1%} passed")


def score_real_maps(rng, counts, phase, field_count, trial_count):
    """Return how often a field lies over its bounds, and under them, and their median width."""
    totals = counts.sum(axis=(1, 2))
    truth, predicted = counts[:, phase].sum(1) / totals, counts[:, :, phase].sum(1) / totals
    scores = []
    for _ in range(trial_count):
        labelled, others = np.split(rng.permutation(len(counts)), [field_count])
        error = ModelError.fit(counts[labelled], phase, field_count)
        lower, upper = error.bound_fractions(predicted[others])
        scores.append([upper < truth[others], lower > truth[others], upper - lower])
    over, under, widths = np.hstack(scores)
    return f"{100 * over.mean():4.1f} /{100 * under.mean():4.1f} /{100 * np.median(widths):3.0f}"


@app.command()
def real(data: Path, maps: Path, trials: int = 300):
    """A few real fields measure the error, and each other field is just outside its limit."""
    rng = np.random.default_rng(0)
    print("% passed over the maximum / under the minimum / width, with 1, 2, 3 and 8 labelled")
    for directory in sorted(maps.glob("*/*")):
        fields = list(iter_real_maps(data / directory.parent.name, directory))
        phase_count = 1 + max(truth[truth != UNLABELLED].max() for _, truth in fields).item()
        counts = np.array([count_confusion(truth, x, phase_count) for x, truth in fields])
        for phase in range(phase_count):
            sizes = [size for size in (1, 2, 3, 8) if size < len(fields)]
            cells = [score_real_maps(rng, counts, phase, size, trials) for size in sizes]
            print(f"{directory.parent.name:10} {directory.name} {phase}:", *cells, sep="   ")


if __name__ == "__main__":
    app()
