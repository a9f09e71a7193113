"""Coverage of the 95% intervals on simulated curves, and the CPU time to fit all laws.

python benchmarks/kinetics.py [--curves 200] [--seed 1]
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np

from microlake.kinetics.constants import Kinetics
from microlake.kinetics.fits import fit_laws
from microlake.kinetics.laws import get_law_shape

K, DIFFUSIVITY_M2_S, DIAMETER_UM = 0.1, 3.2e-10, 400.0


@dataclass(frozen=True)
class Case:
    name: str
    frame_count: int = 200
    # Lag-1 autocorrelation of the errors.
    correlation: float = 0.9
    # "constant" is 4 µm, "relative" is 1%, and "growing" is 4 µm that doubles at 100 µm.
    noise: str = "constant"
    # Standard deviation of additional white noise.
    jitter_um: float = 0.0
    outlier_fraction: float = 0.0
    plateau_s: float = 0.0
    law: str = "invariant_field"
    # The fraction of the dissolution that is recorded.
    recorded_fraction: float = 1.0


CASES = [
    Case("independent errors", correlation=0),
    Case("correlation 0.8", correlation=0.8),
    Case("correlation 0.95", correlation=0.95),
    Case("correlation 0.98", correlation=0.98),
    Case("correlation 0.9 plus independent errors", jitter_um=4),
    Case("1,398 frames, correlation 0.99", frame_count=1398, correlation=0.99),
    Case("30 frames, correlation 0.5", frame_count=30, correlation=0.5),
    Case("errors in proportion to size", noise="relative"),
    Case("errors grow, 3% outliers", noise="growing", outlier_fraction=0.03),
    Case("5 minutes of heat-up", plateau_s=300),
    Case("stops half-way", recorded_fraction=0.5),
    Case("moving boundary", law="moving_boundary"),
    Case("moving boundary, heat-up", law="moving_boundary", plateau_s=300),
]


def simulate_curve(case, rng):
    """Return times, noisy diameters and the true dissolution time."""
    shape = get_law_shape(case.law, K, None)
    duration = shape.factor * (DIAMETER_UM / 2e6) ** 2 / (K * DIFFUSIVITY_M2_S)
    end_s = case.plateau_s + case.recorded_fraction * duration
    times = np.arange(0, end_s, duration / case.frame_count)
    progress = (times - case.plateau_s) / duration
    true_um = DIAMETER_UM * np.interp(progress, shape.progress, shape.radius)
    times, true_um = times[true_um > 20], true_um[true_um > 20]
    errors = rng.normal(size=len(times))
    for i in range(1, len(errors)):
        errors[i] = case.correlation * errors[i - 1] + np.sqrt(1 - case.correlation**2) * errors[i]
    scales = {"constant": 4, "relative": 0.01 * true_um, "growing": 4 * (1 + (100 / true_um) ** 2)}
    diameters = true_um + scales[case.noise] * errors + rng.normal(0, case.jitter_um, len(times))
    is_outlier = rng.random(len(times)) < case.outlier_fraction
    return times, diameters * np.where(is_outlier, rng.uniform(0.3, 2, len(times)), 1), duration


def score_case(case, curve_count, rng):
    """Return the coverage of D and of τ, and the bias, scatter and half-width of D, in %."""
    rows = []
    for _ in range(curve_count):
        times, diameters, duration = simulate_curve(case, rng)
        fits = fit_laws(times, diameters, Kinetics(k=K), None, True)
        fit = next(fit for fit in fits if fit.law == case.law)
        low, high = fit.diffusivity_low_m2_s, fit.diffusivity_high_m2_s
        rows.append(
            [
                low <= DIFFUSIVITY_M2_S <= high,
                fit.dissolution_time_low_s <= duration <= fit.dissolution_time_high_s,
                fit.diffusivity_m2_s / DIFFUSIVITY_M2_S - 1,
                (high - low) / 2 / DIFFUSIVITY_M2_S,
            ]
        )
    rate_coverage, time_coverage, error, width = 100 * np.array(rows).T
    return rate_coverage.mean(), time_coverage.mean(), error.mean(), error.std(), width.mean()


def time_all_laws(rng):
    times, diameters, _ = simulate_curve(Case("", frame_count=1398, plateau_s=120), rng)
    for label in ("first call, with imports", "new k", "same k"):
        constants = Kinetics(k=K if label.startswith("first") else 2 * K)
        start_s = time.process_time()
        fit_laws(times[:1398], diameters[:1398], constants, None, True)
        print(f"All laws on 1,398 frames, {label}: {time.process_time() - start_s:.3f} s of CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    time_all_laws(rng)
    print("\n| Case | D covered, % | τ covered, % | D bias, % | D scatter, % | Half-width, % |")
    print("|---|---|---|---|---|---|")
    for case in CASES:
        cells = " | ".join(f"{value:.1f}" for value in score_case(case, arguments.curves, rng))
        print(f"| {case.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
