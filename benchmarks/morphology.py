"""Accuracy, false directions, time and memory of the morphology on synthetic phase maps.

python benchmarks/morphology.py
"""

import math
import time
import tracemalloc
from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np
from scipy.special import ellipe

from microlake.arrays import PhaseMap
from microlake.microstructure.morphology.estimates import DIRECTION
from microlake.microstructure.morphology.fields import measure_phase
from microlake.simulate.phase_maps import Grid

SHAPE = (900, 1200)
PIXEL_ASPECTS = (1, 0.7, 1.5)
ANGLES_DEG = (0, 3, 17, 45, 72, 90, 128)

# A map, its pixel aspect, and its true values.
type Case = tuple[PhaseMap, float, dict[str, float]]


def draw_boolean_model(grid: Grid, radius_px: float, fraction: float) -> tuple[PhaseMap, float]:
    """Return a map of overlapping Poisson discs, and its true mean free path."""
    intensity = -math.log(1 - fraction) / (math.pi * radius_px**2)
    centres = grid.sample_poisson_points(np.random.default_rng(0), intensity, radius_px)
    return grid.draw_ellipses(centres, radius_px), 1 / (2 * radius_px * intensity)


def iter_ellipses(elongations: tuple[float, ...], angles_deg: tuple[float, ...]) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for radius_px, ratio, angle, aspect in product((4, 9), elongations, angles_deg, PIXEL_ASPECTS):
        grid = Grid(SHAPE, aspect)
        centres = grid.sample_lattice_points(rng, 2 * radius_px * ratio + 30, 13)
        truth = {
            "mean_intercept": math.pi**2 * radius_px / (4 * ellipe(1 - ratio**-2)),
            "equivalent_diameter": 2 * radius_px * math.sqrt(ratio),
            "anisotropy_index": ratio,
        }
        truth |= {DIRECTION: angle} if ratio > 1 else {}
        yield grid.draw_ellipses(centres, radius_px, ratio, angle), aspect, truth


def iter_bands() -> Iterator[Case]:
    for angle, aspect in product(ANGLES_DEG, PIXEL_ASPECTS):
        truth = {"band_spacing": 23.7, DIRECTION: angle, "anisotropy_index": 5}
        yield Grid(SHAPE, aspect).draw_bands(23.7, 0.4, angle, amplitude_px=5), aspect, truth


def iter_boolean_models() -> Iterator[Case]:
    for fraction, aspect in product((0.1, 0.3, 0.6), PIXEL_ASPECTS):
        phase_map, path_px = draw_boolean_model(Grid(SHAPE, aspect), 6, fraction)
        truth = {"mean_free_path": path_px, "mean_intercept": path_px * fraction / (1 - fraction)}
        yield phase_map, aspect, truth


def print_worst_errors(label: str, cases: Iterator[Case]) -> None:
    errors: dict[str, list[float]] = {}
    for phase_map, pixel_aspect, truth in cases:
        estimates = measure_phase(phase_map, 1, pixel_aspect)
        for name, expected in truth.items():
            actual = math.nan if estimates[name].value is None else estimates[name].value
            error = 100 * (actual / expected - 1) if name != DIRECTION else actual - expected
            errors.setdefault(name, []).append(
                (error + 90) % 180 - 90 if name == DIRECTION else error
            )
    cells = [
        f"{name} {np.abs(values).max():.1f}{'°' if name == DIRECTION else '%'}"
        for name, values in errors.items()
    ]
    print(f"{label}, worst errors: {', '.join(cells)}", flush=True)


def print_false_directions(map_count: int = 1000) -> None:
    grid, rng, direction_count = Grid((200, 260)), np.random.default_rng(1), 0
    for _ in range(map_count):
        centres = grid.sample_poisson_points(rng, rng.uniform(1e-4, 1e-3), 30)
        radii_px, angles_deg = rng.uniform(2, 5, len(centres)), rng.uniform(0, 180, len(centres))
        phase_map = grid.draw_ellipses(centres, radii_px, rng.uniform(1, 6), angles_deg)
        direction_count += measure_phase(phase_map, 1)[DIRECTION].value is not None
    print(f"Randomly oriented ellipses: {direction_count} of {map_count} maps get a direction")


def print_costs(radius_px: float) -> None:
    phase_map = draw_boolean_model(Grid((1200, 1600)), radius_px, 0.3)[0]
    region_count, durations_s = cv2.connectedComponents(phase_map)[0] - 1, []
    for _ in range(9):
        start_s = time.process_time()
        measure_phase(phase_map, 1)
        durations_s.append(time.process_time() - start_s)
    large_map = np.tile(phase_map, (4, 3))[:4200]
    tracemalloc.start()
    measure_phase(large_map, 1)
    peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(
        f"1600 x 1200, {region_count} regions: {1000 * np.median(durations_s):.0f} ms. "
        f"Tiled to {large_map.size / 1e6:.0f} megapixels: {peak_mb:.0f} MB of arrays"
    )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    print_worst_errors("Discs", iter_ellipses((1,), (0,)))
    print_worst_errors("Ellipses", iter_ellipses((1.5, 4), ANGLES_DEG))
    print_worst_errors("Undulating bands", iter_bands())
    print_worst_errors("Boolean models", iter_boolean_models())
    print_false_directions()
    for radius_px in (20, 8, 4):
        print_costs(radius_px)
