"""Separate phases by grey level and colour, where the labels show that these suffice.

Texture features are relative to the illumination, so they cannot tell a field that is all dark
phase from one that is all bright phase. Absolute levels can, given an estimate of the gain.
"""

from functools import cached_property
from itertools import combinations

import numpy as np
from pydantic import BaseModel

from microlake.arrays import Floats, Integers, Mask
from microlake.microstructure.image_ops import blur_plane, resize_plane
from microlake.microstructure.preprocessing import Crop

SMOOTHING_SIGMAS_PX = (0.7, 1.5, 3.0)
# Two phases are separable if their medians are this many standard deviations apart, and the
# levels assign this fraction of each one's labelled pixels correctly.
_MIN_DISTANCE, _MIN_RECALL = 3.5, 0.88
# With this recall, the levels also draw the boundaries. Below it, they only rule out a phase that
# matches neither a pixel nor a part of its neighbourhood.
_BOUNDARY_RECALL = 0.97
_NEIGHBOURHOOD_SIGMA_PX = 6
_MIN_NEIGHBOURHOOD_FRACTION = 0.15
# Lower bounds on the standard deviations: relative for grey, absolute for chroma.
_MIN_GREY_STD, _MIN_CHROMA_STD = 0.01, 0.003
# The gains and corner losses that are tried, and the standard deviations of their priors.
_LOG_GAINS, _LOG_GAIN_STD = np.linspace(-1, 1, 101, dtype=np.float32), 0.15
_VIGNETTES, _VIGNETTE_STD = np.linspace(-0.2, 0.4, 7, dtype=np.float32), 0.4
_GAIN_GRID = (20, 20)
# A field's samples are correlated, so together they weigh as much as this many independent ones.
_EFFECTIVE_SAMPLE_COUNT = 6
_MAX_SQUARED_DISTANCE = 9
# A gain is ambiguous if one that gives other phases costs at most this multiple of its prior.
_AMBIGUITY_RATIO = 3
# Of the log of the local contrast.
_ROUGHNESS_TOLERANCE = 0.3

_UNMATCHED_FLAG = (
    "Its grey levels or colours match none of the labelled phases. Use the exposure and white "
    "balance of the labelled fields, or label this field too."
)
_AMBIGUOUS_FLAG = (
    "It could be mostly one phase, or mostly another under a different exposure. Use the exposure "
    "of the labelled fields, or label this field in full."
)


class FieldLevels:
    """The absolute values of one field, cached as float16."""

    def __init__(self, crop: Crop) -> None:
        self.shape, self._crop, self._planes = crop.image.shape, crop, dict[float, Floats]()

    @cached_property
    def roughness(self) -> Floats:
        """The log of the local contrast, which does not depend on the gain."""
        mean = blur_plane(self._crop.image, 1.5)
        deviation = blur_plane(np.abs(self._crop.image - mean), 1.5)
        return np.asarray(np.log(deviation / np.maximum(mean, 1e-6) + 1e-3), np.float16)

    def get_planes(self, sigma_px: float) -> Floats:
        """Return grey, and two chroma planes if there is colour, smoothed by `sigma_px`."""
        if sigma_px not in self._planes:
            chroma = () if self._crop.chroma is None else self._crop.chroma.transpose(2, 0, 1)
            planes = [blur_plane(plane, sigma_px) for plane in (self._crop.image, *chroma)]
            self._planes[sigma_px] = np.array(planes, np.float16)
        return self._planes[sigma_px]

    def sample_values(self, sigma_px: float, rows: Integers, columns: Integers) -> Floats:
        """Return (n, 4): grey, two of chroma, and roughness."""
        values, planes = np.zeros((len(rows), 4), np.float32), self.get_planes(sigma_px)
        values[:, : len(planes)] = planes[:, rows, columns].T
        values[:, 3] = self.roughness[rows, columns]
        return values


class LevelModel(BaseModel, frozen=True):
    sigma_px: float
    # Each phase's group. The levels decide between groups, and the texture within each.
    groups: list[int]
    # (phases, 3) and (3,), for grey and chroma.
    medians: list[list[float]]
    stds: list[float]
    # (phases, 2): the range of each phase's roughness.
    roughness_ranges: list[list[float]]
    draws_boundaries: bool

    def list_flags(self, levels: FieldLevels) -> list[str]:
        return self._estimate_gain(levels)[1]

    def constrain_probabilities(self, probabilities: Floats, levels: FieldLevels) -> Floats:
        """Return `probabilities` at the field's resolution, with 0 for the phases ruled out."""
        is_possible = self._match_groups(levels)
        if not self.draws_boundaries:
            fractions = [blur_plane(x, _NEIGHBOURHOOD_SIGMA_PX) for x in is_possible.astype("f4")]
            threshold = min(_MIN_NEIGHBOURHOOD_FRACTION, 0.5 / len(self.groups))
            is_possible |= np.array(fractions) > threshold
        planes = np.array([resize_plane(x, levels.shape) for x in probabilities.transpose(2, 0, 1)])
        planes += 1e-6
        planes *= is_possible
        planes /= planes.sum(axis=0)
        return planes.transpose(1, 2, 0)

    def _match_groups(self, levels: FieldLevels) -> Mask:
        """Return (phases, rows, columns): True where the nearest median is in the phase's group."""
        planes = levels.get_planes(self.sigma_px).astype(np.float32)
        planes[0] /= resize_plane(self._estimate_gain(levels)[0], levels.shape)
        medians = np.array(self.medians, np.float32)[:, : len(planes)]
        weights = medians / np.array(self.stds[: len(planes)], np.float32) ** 2
        scores = np.einsum("pc,cyx->pyx", weights, planes)
        scores -= (weights * medians).sum(axis=1)[:, None, None] / 2
        is_nearest, groups = scores == scores.max(axis=0), np.array(self.groups)
        return np.array([is_nearest[groups == group].any(axis=0) for group in groups])

    def _estimate_gain(self, levels: FieldLevels) -> tuple[Floats, list[str]]:
        """Return the gain on a coarse grid, and flags. No phase fraction is presumed."""
        centres = (np.indices(_GAIN_GRID).reshape(2, -1) + 0.5) / np.array(_GAIN_GRID)[:, None]
        rows, columns = (centres * np.array(levels.shape)[:, None]).astype(int)
        values = levels.sample_values(self.sigma_px, rows, columns)
        y, x = (centres - 0.5).astype(np.float32)
        shading = 1 - 2 * _VIGNETTES[:, None, None] * (x * x + y * y)
        gains = (shading * np.exp(_LOG_GAINS)[:, None]).reshape(-1, len(x))
        priors = np.add.outer((_VIGNETTES / _VIGNETTE_STD) ** 2, (_LOG_GAINS / _LOG_GAIN_STD) ** 2)
        distances = self._compute_distances(values, gains)
        misfits = np.minimum(distances.min(axis=0), _MAX_SQUARED_DISTANCE).mean(axis=1)
        costs = _EFFECTIVE_SAMPLE_COUNT * misfits + priors.ravel()
        best = int(costs.argmin())
        gain = self._refine_gain(values, gains[best], np.column_stack([x**0, x, y, x * x + y * y]))
        final_distances = self._compute_distances(values, gain[None])[:, 0]
        if np.median(final_distances.min(axis=0)) > 2 * _MAX_SQUARED_DISTANCE:
            return gain.reshape(_GAIN_GRID), [_UNMATCHED_FLAG]
        groups = np.array(self.groups)
        rivals = np.flatnonzero(costs - costs[best] < (_AMBIGUITY_RATIO - 1) * priors.flat[best])
        phases = final_distances.argmin(axis=0)
        changed = (groups[distances[:, rivals].argmin(axis=0)] != groups[phases]).mean(axis=1)
        is_ambiguous = (changed > 0.5).any() or self._has_foreign_texture(values[:, 3], phases)
        return gain.reshape(_GAIN_GRID), [_AMBIGUOUS_FLAG] if is_ambiguous else []

    def _compute_distances(self, values: Floats, gains: Floats) -> Floats:
        """Return squared distances (phases, m, n) of `values` (n, 4) under `gains` (m, n)."""
        medians, stds = np.array(self.medians, np.float32), np.array(self.stds, np.float32)
        chroma = (((values[:, 1:3] - medians[:, None, 1:]) / stds[1:]) ** 2).sum(axis=2)
        grey = (values[:, 0] / gains - medians[:, :1, None]) / stds[0]
        return np.asarray(grey * grey + chroma[:, None])

    def _refine_gain(self, values: Floats, gain: Floats, basis: Floats) -> Floats:
        """Fit a smooth surface to the ratio of each sample to its phase's median."""
        for _ in range(3):
            distances = self._compute_distances(values, gain[None])[:, 0]
            expected = np.array(self.medians)[distances.argmin(axis=0), 0]
            weights = expected * (distances.min(axis=0) < _MAX_SQUARED_DISTANCE)
            residuals = values[:, 0] / (gain * np.maximum(expected, 1e-6)) - 1
            coefficients = np.linalg.lstsq(basis * weights[:, None], residuals * weights)[0]
            gain = gain * (1 + (basis @ coefficients).clip(-0.3, 0.3)).astype(np.float32)
        return gain

    def _has_foreign_texture(self, roughness: Floats, phases: Integers) -> bool:
        """Automatic exposure gives a field of one phase another's level, but not its roughness."""
        main_phase = np.bincount(phases).argmax()
        lows, highs = np.array(self.roughness_ranges).T
        median = np.median(roughness[phases == main_phase])
        is_typical = (lows - _ROUGHNESS_TOLERANCE < median) & (
            median < highs + _ROUGHNESS_TOLERANCE
        )
        is_pure = np.mean(phases == main_phase) > 0.9
        return bool(is_pure and is_typical.any() and not is_typical[main_phase])


def fit_levels(values: Floats, labels: Integers, phase_count: int) -> LevelModel | None:
    """Fit to `values` (smoothings, n, 4) of pixels with `labels`. None if no phases separate."""
    if len(np.unique(labels)) < phase_count:
        return None
    ranked_models = []
    for sigma_px, smoothed in zip(SMOOTHING_SIGMAS_PX, values, strict=True):
        samples = [smoothed[labels == phase] for phase in range(phase_count)]
        model, recall = _fit_smoothing(sigma_px, samples)
        # Less smoothing keeps more detail, so more must raise the recall by a margin.
        ranked_models.append(((len(set(model.groups)), recall - 0.005 * sigma_px), model))
    (group_count, _), model = max(ranked_models, key=lambda pair: pair[0])
    return model if group_count > 1 else None


def _fit_smoothing(sigma_px: float, samples: list[Floats]) -> tuple[LevelModel, float]:
    """Return the model for each phase's `samples`, and its least recall between two groups."""
    from scipy.sparse.csgraph import connected_components

    medians = np.array([np.median(sample[:, :3], axis=0) for sample in samples])
    offsets = [sample[:, :3] - median for sample, median in zip(samples, medians, strict=True)]
    variances = [(1.4826 * np.median(np.abs(offset), axis=0)) ** 2 for offset in offsets]
    min_stds = [_MIN_GREY_STD * medians[:, 0].max() + 1e-6, _MIN_CHROMA_STD, _MIN_CHROMA_STD]
    stds = np.maximum(np.sqrt(np.mean(variances, axis=0)), min_stds)
    recalls = np.zeros((len(samples), len(samples)))
    for first, second in combinations(range(len(samples)), 2):
        difference = (medians[second] - medians[first]) / stds
        if (squared_distance := difference @ difference) >= _MIN_DISTANCE**2:
            recalls[first, second] = recalls[second, first] = min(
                np.mean(offsets[phase] / stds @ direction < squared_distance / 2)
                for phase, direction in ((first, difference), (second, -difference))
            )
    groups = connected_components(recalls < _MIN_RECALL, directed=False)[1]
    min_recall = float(recalls[groups[:, None] != groups].min(initial=1))
    model = LevelModel(
        sigma_px=sigma_px,
        groups=groups.tolist(),
        medians=medians.tolist(),
        stds=stds.tolist(),
        roughness_ranges=[np.quantile(sample[:, 3], [0.02, 0.9]).tolist() for sample in samples],
        draws_boundaries=min_recall >= _BOUNDARY_RECALL,
    )
    return model, min_recall
