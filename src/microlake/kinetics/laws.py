"""The dissolution laws. Each is a shape, R/R0 against t/τ, and a conversion of τ to a rate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from microlake.arrays import Floats
from microlake.kinetics.transient import solve_invariant_interface, solve_moving_boundary

_RADII = np.linspace(1, 0, 400)


@dataclass(frozen=True, eq=False)
class LawShape:
    """A curve tabulated from (`progress`, `radius`) = (t/τ, R/R0) = (0, 1) to (1, 0)."""

    progress: Floats
    radius: Floats
    # The reported rate is factor × R0^power / τ. With power 2 it is kD.
    power: float
    factor: float | None

    def compute_area(self, progress: Floats) -> Floats:
        """Return (R/R0)² at `progress`. It keeps decreasing past 1, so a fit has a gradient."""
        area = np.interp(progress, self.progress, self.radius**2)
        return area - np.maximum(progress - 1, 0)


def _build_power_law(power: float, factor: float | None) -> LawShape:
    return LawShape(1 - _RADII**power, _RADII, power, factor)


def _build_transient(time: Floats, radius: Floats) -> LawShape:
    return LawShape(time / time[-1], np.append(radius[:-1], 0), 2, float(time[-1]) / 2)


def _build_stefan_flow(k: float | None, density_ratio: float) -> LawShape:
    if k is None:
        return _build_power_law(2, None)
    transfer_number = k * density_ratio
    return _build_power_law(2, transfer_number / float(np.log1p(transfer_number)) / 2)


def _build_invariant_interface(k: float | None, density_ratio: float) -> LawShape | None:
    return _build_transient(*solve_invariant_interface(k)) if k else None


def _build_moving_boundary(k: float | None, density_ratio: float) -> LawShape | None:
    return _build_transient(*solve_moving_boundary(k, density_ratio)) if k else None


# Each builder takes k and ρ_solid/ρ_slag, and returns None if the shape needs a missing k.
LAWS: dict[str, Callable[[float | None, float], LawShape | None]] = {
    "surface_reaction": lambda k, density_ratio: _build_power_law(1, 1),
    "forced_flow": lambda k, density_ratio: _build_power_law(1.5, 1),
    "invariant_field": lambda k, density_ratio: _build_power_law(2, 1 / 2),
    "stefan_flow": _build_stefan_flow,
    "invariant_interface": _build_invariant_interface,
    "moving_boundary": _build_moving_boundary,
}


@lru_cache(maxsize=256)
def get_law_shape(law: str, k: float | None, density_ratio: float | None) -> LawShape | None:
    """Return the cached shape of `law`. A `density_ratio` of None means equal densities."""
    return LAWS[law](k, density_ratio or 1.0)
