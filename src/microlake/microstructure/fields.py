"""Classify one field: its phase map, segments, phase fractions and quality flags."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import UNLABELLED, Floats, GreyImage, Integers, Mask, PhaseMap
from microlake.microstructure import segments
from microlake.microstructure.checks.legacy import LegacyReference
from microlake.microstructure.image_ops import resize_plane
from microlake.microstructure.inspection import inspect_crop
from microlake.microstructure.model import Classifier, PhaseModel
from microlake.microstructure.preprocessing import Crop, StandardisedField, crop_field
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.texture.classifier import TextureClassifier

_FEATURE_BIN_COUNT = 20


@dataclass(frozen=True)
class ClassifiedField:
    # The input's shape. Excluded pixels are UNLABELLED in `phase_map` and -1 in `segment_map`.
    phase_map: PhaseMap
    segment_map: Integers
    # Columns with one row per segment. `phase` is its majority phase, `probability` the calibrated
    # probability that one of its pixels has that phase, and `features` its histogram.
    segments: dict[str, NDArray[Any]]
    # (phases,): fractions of the valid pixels.
    fractions: Floats
    # From 0 (every pixel is certain) to 1 (uniform probabilities everywhere).
    uncertainty: float
    flags: list[str]
    # The areas that were excluded because they show no phase.
    notes: list[str]


@dataclass(frozen=True)
class CropPrediction:
    phase_map: PhaseMap
    segment_map: Integers
    # (segments, phases): predicted areas.
    areas_px: Integers
    # (segments,): the uncalibrated mean probability of each segment's majority phase.
    confidence: Floats
    uncertainty: float


def choose_phases(probabilities: Floats, crop: Crop) -> tuple[PhaseMap, Floats]:
    """Return the likeliest phase of each pixel of `crop`, and its probability."""
    phase_map, max_probability = np.zeros(crop.image.shape, np.uint8), np.zeros_like(crop.image)
    # One phase at a time, so that a large field with many phases fits in memory.
    for phase in range(probabilities.shape[2]):
        plane = resize_plane(probabilities[..., phase], crop.image.shape)
        phase_map[plane > max_probability] = phase
        np.maximum(max_probability, plane, out=max_probability)
    phase_map[~crop.valid_mask] = UNLABELLED
    return phase_map, max_probability


def predict_crop(
    crop: Crop, standardised: StandardisedField, classifier: Classifier, recipe: PhaseRecipe
) -> CropPrediction:
    segment_map = segments.segment_crop(crop, recipe)
    probabilities = classifier.predict_probabilities(crop, standardised, segment_map)
    phase_count = probabilities.shape[2]
    segment_indices = segment_map[crop.valid_mask].astype(np.intp)
    phase_map, max_probability = choose_phases(probabilities, crop)
    sums = [
        np.bincount(segment_indices, resize_plane(plane, crop.image.shape)[crop.valid_mask])
        for plane in probabilities.transpose(2, 0, 1)
    ]
    areas_px = segments.count_by_segment(segment_map, phase_map, phase_count)
    confidence = np.array(sums)[areas_px.argmax(1), range(len(areas_px))] / areas_px.sum(axis=1)
    uncertainty = (1 - float(max_probability[crop.valid_mask].mean())) / (1 - 1 / phase_count)
    return CropPrediction(phase_map, segment_map, areas_px, confidence, min(max(uncertainty, 0), 1))


def classify_field(
    image: GreyImage,
    model: PhaseModel,
    excluded: Mask | None = None,
    pixel_size_um: float | None = None,
    chroma: Floats | None = None,
) -> ClassifiedField:
    """Classify `image` (rows, columns). The values of its `excluded` pixels are never used."""
    crop, flags, notes = _check_field(image, model, excluded, pixel_size_um, chroma)
    standardised = model.optics.standardise_crop(crop, pixel_size_um)
    prediction = predict_crop(crop, standardised, model.classifier, model.recipe)
    areas_px = prediction.areas_px.sum(axis=1)
    segment_indices = prediction.segment_map[crop.valid_mask].astype(np.intp)
    centre_y_px, centre_x_px = (
        np.bincount(segment_indices, coordinates) / areas_px + span.start
        for coordinates, span in zip(np.nonzero(crop.valid_mask), crop.box, strict=True)
    )
    histograms = segments.compute_histograms(crop, prediction.segment_map)
    return ClassifiedField(
        phase_map=crop.pad_to_field(prediction.phase_map, UNLABELLED),
        segment_map=crop.pad_to_field(prediction.segment_map, -1),
        segments={
            "segment": np.arange(len(areas_px)),
            "phase": prediction.areas_px.argmax(axis=1),
            "probability": model.calibration(prediction.confidence),
            "area_px": areas_px,
            "centre_x_px": centre_x_px,
            "centre_y_px": centre_y_px,
            "features": segments.rebin_histograms(histograms, _FEATURE_BIN_COUNT),
        },
        fractions=prediction.areas_px.sum(axis=0) / prediction.areas_px.sum(),
        uncertainty=prediction.uncertainty,
        flags=flags,
        notes=notes,
    )


def _check_field(
    image: GreyImage,
    model: PhaseModel,
    excluded: Mask | None,
    pixel_size_um: float | None,
    chroma: Floats | None,
) -> tuple[Crop, list[str], list[str]]:
    """Return the crop without the areas that show no phase, the flags and the notes."""
    crop = crop_field(image, excluded, chroma)
    if isinstance(model.reference, LegacyReference):
        standardised = model.optics.standardise_crop(crop, pixel_size_um)
        return crop, model.reference.list_flags(standardised, pixel_size_um), []
    inspection = inspect_crop(crop, model.reference, pixel_size_um)
    if inspection.artefact_mask.any():
        excluded = crop.pad_to_field(inspection.artefact_mask | ~crop.valid_mask, True)
        crop = crop_field(image, excluded, chroma)
    flags = inspection.flags
    if isinstance(model.classifier, TextureClassifier):
        flags = [*flags, *model.classifier.list_flags(crop)]
    return crop, flags, inspection.notes
