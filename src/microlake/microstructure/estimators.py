"""The bainite paper's estimator. Skops files store its import path and attributes: keep both."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from microlake.arrays import Floats, Integers
from microlake.microstructure.balancing import oversample_classes, undersample_classes
from microlake.microstructure.segments import rebin_histograms


class HistogramClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Apply `classifier` to 256-level histograms that are rebinned to `bins`.

    `fit` balances the classes, so that no held-out sample leaks in: by undersampling, or with
    `synthesise` by adding synthetic histograms.
    """

    def __init__(
        self,
        classifier: BaseEstimator,
        bins: int = 100,
        synthesise: bool = False,
        random_state: int = 0,
    ) -> None:
        self.classifier = classifier
        self.bins = bins
        self.synthesise = synthesise
        self.random_state = random_state

    def build_training_set(self, histograms: Floats, labels: Integers) -> tuple[Floats, Integers]:
        """Return the rebinned and balanced samples that `classifier` is fitted to."""
        features = rebin_histograms(histograms, self.bins)
        rng = np.random.default_rng(self.random_state)
        if self.synthesise:
            return oversample_classes(features, labels, rng)
        indices = undersample_classes(labels, rng)
        return features[indices], labels[indices]

    def fit(self, X: Floats, y: Integers) -> Self:
        self.classifier_ = clone(self.classifier).fit(*self.build_training_set(X, y))
        self.classes_ = self.classifier_.classes_
        return self

    def predict_proba(self, X: Floats) -> Floats:
        return np.asarray(self.classifier_.predict_proba(rebin_histograms(X, self.bins)))

    def predict(self, X: Floats) -> Integers:
        return np.asarray(self.classifier_.predict(rebin_histograms(X, self.bins)))
