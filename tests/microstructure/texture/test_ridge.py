import numpy as np

from microlake.microstructure.texture.ridge import build_equations, penalise_view_shifts


def test_shift_penalty_removes_a_feature_that_moves_between_views():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4000)
    features = np.float32(labels[:, None, None] + rng.normal(0, 1, (4000, 1, 2)))
    equations = build_equations(features, np.eye(2, dtype=np.float32)[labels])
    first, second = equations.solve_weights(0.01)[0, :2, 1]
    assert 0.8 < second / first < 1.25
    penalise_view_shifts(equations, np.float32([[[0, -0.5]], [[0, 0.5]]]))
    first, second = equations.solve_weights(0.01)[0, :2, 1]
    assert 0 < second / first < 0.15
