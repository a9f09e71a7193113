"""Score a model on labelled images, with the same code that measures them."""

import time
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from microlake.arrays import UNLABELLED, ArrayVideo, Mask, Video
from microlake.evaluation import Evaluation, Example
from microlake.formats.labels.masks import rasterize_polygon
from microlake.particles.model import ParticleModel
from microlake.particles.prompts import derive_prompt, is_complete_outline
from microlake.particles.stills import find_particles
from microlake.particles.tracking import Track, track_particle

_MAX_OVERLAYS, _OVERLAY_PX = 6, 640
_LABEL_RGB, _MODEL_RGB = (0, 200, 255), (255, 140, 0)


def score_model(
    model: ParticleModel,
    examples: Sequence[Example],
    protocol: str,
    prompt_examples: Sequence[Example] = (),
) -> Evaluation:
    """Average the metrics over `examples`. A frame's outline comes from tracking its whole video.

    `prompt_examples` prompt the tracks of their videos, as in a measurement.
    """
    start_s = time.perf_counter()
    masks, image_count = _segment_examples(model, examples, prompt_examples)
    elapsed_s = time.perf_counter() - start_s
    pairs = list(zip(examples, masks, strict=True))
    rows = [compute_metrics(example, mask) for example, mask in pairs]
    metrics = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    indices = np.unique(np.linspace(0, len(pairs) - 1, _MAX_OVERLAYS).astype(int))
    return Evaluation(
        score=metrics["dice"],
        metrics=metrics | {"frames_per_s": image_count / elapsed_s},
        protocol=protocol,
        predictions={(item.source, item.frame): mask.view(np.uint8) for item, mask in pairs},
        images={f"held_out_{index}.png": _draw_overlay(*pairs[index]) for index in indices},
    )


def _segment_examples(
    model: ParticleModel, examples: Sequence[Example], prompt_examples: Sequence[Example]
) -> tuple[list[Mask], int]:
    """Return each example's predicted mask, and the number of images that were processed."""
    masks, tracks = [], dict[Video, Track]()
    for example in examples:
        if example.frame is None:
            masks.append(find_particles(example.image, model, example.excluded)[1] > 0)
            continue
        # The paper's methods segment each frame independently, so they need no other frames.
        video = example.video if model.recipe.method == "default" else None
        video, frame = (video, example.frame) if video else (ArrayVideo([example.image]), 0)
        if video not in tracks:
            prompts = [
                derive_prompt(other.mask, other.frame or 0, is_complete_outline(other.mask))
                for other in prompt_examples
                if other.video is video and other.frame != frame
            ]
            tracks[video] = track_particle(video, model, example.excluded, [*filter(None, prompts)])
        outline, shape = tracks[video].outlines[frame], example.image.shape
        masks.append(rasterize_polygon(outline.points, shape) if outline else np.zeros(shape, bool))
    return masks, sum(video.frame_count for video in tracks) or len(examples)


def compute_valid_mask(example: Example) -> Mask:
    """Return the pixels that are labelled and not excluded."""
    labelled: Mask = example.mask != UNLABELLED
    return labelled if example.excluded is None else labelled & ~example.excluded


def compute_metrics(example: Example, mask: Mask) -> dict[str, float]:
    """Return pixel metrics, and the relative error (up to 1) of the total area's diameter.

    An empty prediction for an empty label is a perfect result.
    """
    valid = compute_valid_mask(example)
    label, prediction = example.mask[valid] == 1, mask[valid]
    true_px, predicted_px = int(label.sum()), int(prediction.sum())
    overlap_px = int((label & prediction).sum())
    if not true_px and not predicted_px:
        true_px = predicted_px = overlap_px = 1
    return {
        "dice": 2 * overlap_px / (true_px + predicted_px),
        "iou": overlap_px / (true_px + predicted_px - overlap_px),
        "precision": overlap_px / max(predicted_px, 1),
        "recall": overlap_px / max(true_px, 1),
        "diameter_error": min(abs((predicted_px / true_px) ** 0.5 - 1), 1.0) if true_px else 1.0,
    }


def _draw_overlay(example: Example, mask: Mask) -> NDArray[np.uint8]:
    """Return the image as RGB, with the label's edges in blue and those of `mask` in orange."""
    zoom = _OVERLAY_PX / max(mask.shape)
    size = [max(round(side * zoom), 1) for side in mask.shape[::-1]]
    image = cv2.resize(example.image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    overlay = np.dstack([cv2.normalize(image, image, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)] * 3)
    for region, colour in ((example.mask == 1, _LABEL_RGB), (mask, _MODEL_RGB)):
        resized = (cv2.resize(region.astype(np.float32), size) > 0.5).view(np.uint8)
        contours, _ = cv2.findContours(resized, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(overlay, contours, -1, colour, 1)
    return overlay
