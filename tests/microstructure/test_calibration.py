import numpy as np

from microlake.microstructure.calibration import fit_calibration


def test_calibration_corrects_an_overconfident_classifier():
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.5, 0.9, 4000)
    confidence = probabilities**3 / (probabilities**3 + (1 - probabilities) ** 3)
    is_correct = rng.random(4000) < probabilities
    calibration = fit_calibration(confidence, 1.0 * is_correct, 1.0 - is_correct)
    assert np.abs(calibration(confidence) - probabilities).max() < 0.04
