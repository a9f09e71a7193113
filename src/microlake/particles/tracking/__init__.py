"""Track one particle through a video: select its path on keyframes, then segment each frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from microlake.arrays import Mask, ProgressCallback, Video, ignore_progress
from microlake.particles.detection import Detector
from microlake.particles.model import ParticleModel
from microlake.particles.outlines import Outline
from microlake.particles.prompts import Prompt
from microlake.particles.tracking.edges import Edge, find_unreliable_edges, measure_edge
from microlake.particles.tracking.guided_segmentation import GuidedSegmenter
from microlake.particles.tracking.keyframes import choose_keyframes, search_keyframes
from microlake.particles.whole_image import segment_frame


@dataclass(frozen=True)
class Track:
    # One item per frame, None where the particle was not found or the frame did not decode.
    outlines: list[Outline | None]
    # If another object scores about as well: its outlines on some frames, by frame index.
    runner_up: dict[int, Outline] = field(default_factory=dict)


def track_particle(
    video: Video,
    model: ParticleModel,
    excluded: Mask | None = None,
    prompts: Sequence[Prompt] = (),
    progress: ProgressCallback = ignore_progress,
) -> Track:
    """Outline the particle in each frame. A truncated or unreliable edge halves the confidence."""
    if model.recipe.method != "default":
        independent = (
            None if image is None else segment_frame(image, model, excluded)
            for image in video.iter_frames()
        )
        return Track([_discount_confidence(item, is_unreliable=False) for item in independent])
    create_detector = partial(Detector, model=model, excluded=excluded, is_still=False)
    keyframes = choose_keyframes(video.frame_count, video.height * video.width, prompts)
    detectors = {frame: create_detector(image) for frame, image in video.read_frames(keyframes)}
    if not detectors:
        return Track([None] * video.frame_count)
    search = search_keyframes(detectors, prompts)
    runner_up = {
        frame: detection.outline
        for frame, candidate in search.runner_up.items()
        if (detection := detectors[frame].refine_window(candidate.to_window()))
    }
    del detectors  # Free the keyframes before the second pass.
    segmenter, outlines, edges = GuidedSegmenter(search), list[Outline | None](), list[Edge]()
    for frame, image in enumerate(video.iter_frames()):
        outline = None if image is None else segmenter.segment_frame(frame, create_detector(image))
        outlines.append(outline)
        edges.append(measure_edge(image, outline) if image is not None and outline else Edge())
        progress((frame + 1) / video.frame_count)
    is_unreliable = find_unreliable_edges(np.array(edges))
    return Track(list(map(_discount_confidence, outlines, is_unreliable, strict=True)), runner_up)


def _discount_confidence(outline: Outline | None, is_unreliable: bool) -> Outline | None:
    if outline and (is_unreliable or outline.touches_border):
        return replace(outline, confidence=outline.confidence / 2)
    return outline
