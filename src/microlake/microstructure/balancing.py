"""Class balancing by undersampling, or by oversampling with synthetic histograms."""

import numpy as np
from numpy.random import Generator
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances, silhouette_score

from microlake.arrays import Floats, Integers
from microlake.errors import UsageError

_CLUSTER_COUNTS = range(2, 12)
_MIN_SILHOUETTE = 0.5
# The paper does not give this count. A small one preserves most of the variance.
_PARENT_COUNT = 3
_CANDIDATES_PER_HISTOGRAM = 20


class TooFewSamplesError(UsageError):
    """The labelled segments are too few, or too similar, for a method."""


def undersample_classes(labels: Integers, rng: Generator) -> Integers:
    """Return sorted indices of equally many samples from each class in `labels`."""
    strata = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    count = min(map(len, strata))
    return np.sort(np.concatenate([rng.choice(x, count, replace=False) for x in strata]))


def oversample_classes(
    samples: Floats, labels: Integers, rng: Generator
) -> tuple[Floats, Integers]:
    """Extend `samples` and `labels` with synthetic histograms until all classes are equal."""
    classes, counts = np.unique(labels, return_counts=True)
    deficits = counts.max() - counts
    synthetic = [
        synthesise_histograms(samples[labels == label], deficit, rng)
        for label, deficit in zip(classes, deficits, strict=True)
        if deficit
    ]
    return np.vstack([samples, *synthetic]), np.concatenate([labels, classes.repeat(deficits)])


def synthesise_histograms(histograms: Floats, count: int, rng: Generator) -> Floats:
    """Return `count` means of `histograms` from the same k-means++ cluster."""
    clusters = _cluster_histograms(histograms, int(rng.integers(2**31)))
    members = [np.flatnonzero(clusters == cluster) for cluster in range(clusters.max() + 1)]
    # A cluster of one histogram has nothing to average.
    eligible = clusters[np.bincount(clusters)[clusters] > 1]
    sources = rng.choice(eligible, count * _CANDIDATES_PER_HISTOGRAM)
    is_source = sources[:, None] == np.arange(len(members))
    parents = np.zeros((len(sources), _PARENT_COUNT), int)
    for indices, rows in zip(members, is_source.T, strict=True):
        parents[rows] = rng.choice(indices, (rows.sum(), _PARENT_COUNT))
    candidates = histograms[parents].mean(axis=1)
    # Rousseeuw's silhouette of each candidate, against the clusters of the real histograms only.
    distances = np.array([pairwise_distances(candidates, histograms[x]).mean(1) for x in members]).T
    intra, inter = distances[is_source], np.where(is_source, np.inf, distances).min(axis=1)
    silhouettes = (inter - intra) / np.maximum(intra, inter)
    accepted = candidates[(np.ptp(parents, axis=1) > 0) & (silhouettes > _MIN_SILHOUETTE)]
    if len(accepted) < count:
        raise TooFewSamplesError(
            f"{len(histograms)} histograms gave {len(accepted)} of the {count} synthetic ones "
            f"needed with a silhouette above {_MIN_SILHOUETTE}: label more segments, or raise "
            "`segments`"
        )
    return np.asarray(accepted[:count])


def _cluster_histograms(histograms: Floats, seed: int) -> Integers:
    """Return consecutive cluster indices, for the cluster count with the best silhouette."""
    unique_count = len(np.unique(histograms, axis=0))
    clusterings = [
        KMeans(cluster_count, init="k-means++", n_init=1, random_state=seed).fit_predict(histograms)
        for cluster_count in _CLUSTER_COUNTS
        if cluster_count < unique_count
    ]
    if not clusterings:
        raise TooFewSamplesError(f"Cannot cluster {unique_count} histograms: label more segments")
    distances = pairwise_distances(histograms)
    best = max(clusterings, key=lambda x: silhouette_score(distances, x, metric="precomputed"))
    return np.unique(best, return_inverse=True)[1]
