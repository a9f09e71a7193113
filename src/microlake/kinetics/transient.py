"""Solvers for the two laws with a transient concentration field.

Each returns the arrays (t/τ_IF, R/R0) for the whole dissolution, where τ_IF = R0²/(2kD).
"""

import numpy as np

from microlake.arrays import Floats

_SAMPLE_COUNT, _NODE_COUNT = 400, 28
# The distance from the surface to the far boundary, in units of sqrt(Dt). There θ is erfc(5).
_DOMAIN_WIDTH = 10.0
_INITIAL_ROOT_TIME, _FINAL_RADIUS = 1e-4, 0.003


def solve_invariant_interface(k: float) -> tuple[Floats, Floats]:
    """Solve dR/dt = -kD/R - k sqrt(D/(πt)) in closed form.

    With X = sqrt(t/τ_IF) and a parameter z such that dX/dz = R/R0, the equation is that of an
    oscillator with damping ratio sqrt(k/2π). Complex arithmetic covers the overdamped case.
    """
    damping = np.sqrt(k / (2 * np.pi))
    omega = np.emath.sqrt(1 - damping**2) or 1e-6
    z = np.linspace(0, 1, _SAMPLE_COUNT) * abs(np.emath.arcsin(omega) / omega)
    root_time = np.exp(-damping * z) * np.sin(omega * z) / omega
    radius = np.exp(-damping * z) * np.cos(omega * z) - damping * root_time
    return root_time.real**2, radius.real


def solve_moving_boundary(k: float, density_ratio: float) -> tuple[Floats, Floats]:
    """Solve diffusion around a shrinking sphere, with the advection due to unequal densities.

    Method of lines with Chebyshev nodes in ln(r/R), on a domain that grows with sqrt(Dt).
    Lengths are in R0 and times in R0²/D. Stepping in ln(-ln R) makes both singular ends smooth.
    """
    from scipy.integrate import odeint
    from scipy.special import erfc

    nodes, derivative = _build_chebyshev_grid(_NODE_COUNT)

    def compute_derivatives(state: Floats, step: float) -> Floats:
        theta, time = np.concatenate(([1.0], state[1:], [0.0])), np.exp(state[0])
        radius = np.exp(-np.exp(step))
        span = np.log1p(_DOMAIN_WIDTH * np.sqrt(time) / radius)
        gradient = derivative @ theta / span
        shrink_rate = -k * gradient[0]
        inverse_radius = np.exp(-nodes * span)
        diffusion = inverse_radius**2 * (derivative @ gradient / span + gradient)
        advection = shrink_rate * ((1 - density_ratio) * inverse_radius**3 - 1)
        grid_velocity = nodes * -np.expm1(-span) * (radius**2 / (2 * time) + shrink_rate)
        rates: Floats = (diffusion + (advection + grid_velocity) * gradient)[:-1]
        rates[0] = radius**2 / time
        return rates * float(np.exp(step) / shrink_rate)

    first_step = np.log(2 * k * _INITIAL_ROOT_TIME / np.sqrt(np.pi))
    radius = np.linspace(1, _FINAL_RADIUS, _SAMPLE_COUNT)
    steps = np.append(first_step, np.log(-np.log(radius[1:])))
    state = np.append(2 * np.log(_INITIAL_ROOT_TIME), erfc(nodes[1:-1] * _DOMAIN_WIDTH / 2))
    solution = odeint(compute_derivatives, state, steps, rtol=1e-5, atol=1e-6, mxstep=5000)
    return np.append(0.0, 2 * k * np.exp(solution[1:, 0])), radius


def _build_chebyshev_grid(node_count: int) -> tuple[Floats, Floats]:
    """Return the nodes on [0, 1] and their differentiation matrix."""
    chebyshev = np.polynomial.chebyshev
    points = chebyshev.chebpts2(node_count)
    slopes = chebyshev.chebval(points, chebyshev.chebder(np.eye(node_count))).T
    vandermonde = chebyshev.chebvander(points, node_count - 1)
    return (points + 1) / 2, 2 * slopes @ np.linalg.inv(vandermonde)
