"""Platt scaling: map a classifier's confidence to its accuracy on held-out labels."""

from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats

_MAX_CONFIDENCE = 0.999


@dataclass(frozen=True)
class Calibration:
    slope: float
    offset: float

    def __call__(self, confidence: Floats) -> Floats:
        logits = self.slope * _compute_logits(confidence) + self.offset
        return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def fit_calibration(confidence: Floats, correct: Floats, incorrect: Floats) -> Calibration:
    """Fit to each segment's `confidence` and its `correct` and `incorrect` area fractions."""
    # scikit-learn's LogisticRegression can neither shrink the slope towards 1 nor bound it at 0.
    from scipy.optimize import minimize

    raw_logits = _compute_logits(confidence)

    def compute_loss(parameters: Floats) -> float:
        slope, offset = parameters
        logits = slope * raw_logits + offset
        log_loss = correct @ np.logaddexp(0, -logits) + incorrect @ np.logaddexp(0, logits)
        # The penalty keeps a few error-free scribbles from giving a probability of 1.
        return float(log_loss + (slope - 1) ** 2 + offset**2)

    return Calibration(*minimize(compute_loss, [1, 0], bounds=[(0, None), (None, None)]).x.tolist())


def _compute_logits(confidence: Floats) -> Floats:
    confidence = confidence.astype(float).clip(1 - _MAX_CONFIDENCE, _MAX_CONFIDENCE)
    return np.log(confidence / (1 - confidence))
