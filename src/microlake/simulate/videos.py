"""Videos of one particle in a melt, as in hot-stage confocal microscopy, with ground truth."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from microlake.arrays import Floats, GreyImage, Mask
from microlake.simulate.distractors import draw_bubble, draw_wall, sample_bubble
from microlake.simulate.particles import Pose, Style, draw_particle, sample_outline
from microlake.simulate.scenes import Camera, Scene, sample_background

_CAMERA = Camera(blur_px=0.8, noise=0.02)
_BUBBLE_COUNT = 5


def simulate_video(
    diameters_px: Floats, shape: tuple[int, int], seed: int
) -> Iterator[tuple[GreyImage, Mask]]:
    """Yield a uint8 frame of `shape` (rows, columns) and its mask for each of `diameters_px`.

    A diameter of 0 means no particle. The particle drifts and rotates among bubbles, and the
    illumination flickers. A mask's area is that of the equivalent circle, rounded to whole pixels.
    """
    rng = np.random.default_rng(seed)
    melt = sample_background(rng, shape, 0.07, zoom=max(shape) / 300)
    draw_wall(melt, rng)
    melt /= np.median(melt)
    radii, style = sample_outline(rng, max_aspect_ratio=1.5), _sample_glassy_style(rng)
    max_diameter_px, frame_count = float(np.max(diameters_px, initial=0)), len(diameters_px)
    path = _sample_path(rng, frame_count, shape, max_diameter_px / 2 * float(radii.max()) + 4)
    bubbles = [
        (sample_bubble(rng), _sample_path(rng, frame_count, shape, margin_px=0), radius_px)
        for radius_px in min(shape) * rng.uniform(0.008, 0.02, _BUBBLE_COUNT)
    ]
    for frame, diameter_px in enumerate(diameters_px):
        scene, mask = melt * float(1 + 0.1 * np.sin(frame / 23)), np.zeros(shape, bool)
        for bubble, bubble_path, radius_px in bubbles:
            draw_bubble(scene, bubble, bubble_path[frame, 0], bubble_path[frame, 1], radius_px)
        if diameter_px > 0:
            pose = Pose(path[frame, 0], path[frame, 1], float(diameter_px), angle=frame / 60)
            box, distance_px = draw_particle(scene, radii, style, pose)
            mask[box] = _mask_top_k(distance_px, round(np.pi * pose.diameter_px**2 / 4))
        yield _CAMERA.capture_image(scene, rng), mask


def _sample_glassy_style(rng: Generator) -> Style:
    """Sample intensities that overlap the melt's, with a dark rim that fades on one side."""
    return Style(
        contrast=rng.uniform(-0.08, 0.08),
        transparency=0.6,
        mottle=0.05,
        facets=0.06,
        texture_seed=int(rng.integers(1_000_000)),
        rim=-rng.uniform(0.25, 0.4),
        rim_px=1.3,
        rim_fading=0.6,
        light_angle=rng.uniform(0, 2 * np.pi),
    )


def _sample_path(rng: Generator, length: int, shape: tuple[int, int], margin_px: float) -> Floats:
    """Return a smooth path, (`length`, 2) as x and y, that stays `margin_px` from the borders."""
    centre = np.array(shape[::-1]) / 2
    phase = rng.uniform(0, 7, 2) + np.arange(length)[:, None] * rng.uniform(0.004, 0.012, 2)
    return np.asarray(centre + 0.8 * (centre - margin_px).clip(0) * np.sin(phase))


def _mask_top_k(values: Scene, k: int) -> Mask:
    mask = np.zeros(values.size, bool)
    mask[np.argpartition(-values, min(k, values.size - 1), axis=None)[:k]] = True
    return mask.reshape(values.shape)
