"""Structures other than the particle: crucibles, reflections, debris, bubbles and burnt-in text."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from microlake.arrays import Floats
from microlake.simulate import scenes
from microlake.simulate.particles import Pose, compute_signed_distance
from microlake.simulate.scenes import Scene, compute_offsets, keep_or_zero, sample_log_uniform


def draw_wall(scene: Scene, rng: Generator) -> None:
    """Draw the arc of a crucible or a support film, sharp or defocused."""
    rows, columns = scene.shape
    size_px = max(rows, columns)
    radius, angle = size_px * sample_log_uniform(rng, 0.7, 4), rng.uniform(0, 2 * np.pi)
    offset = radius - size_px * rng.uniform(0.1, 0.5)
    x, y = columns / 2 + offset * np.cos(angle), rows / 2 + offset * np.sin(angle)
    dx, dy = compute_offsets(np.s_[0:rows, 0:columns], x, y)
    edge_px = size_px * sample_log_uniform(rng, 0.005, 0.2)
    distance = (np.sqrt(dx * dx + dy * dy) - radius) / edge_px
    scene *= 1 + rng.uniform(-0.4, 0.12) * (1 + np.tanh(distance))
    line_contrast = keep_or_zero(rng, 0.3, rng.uniform(-0.4, 0.4))
    scene *= 1 + line_contrast * np.exp(-np.minimum(distance**2, 30))


def draw_crucible(scene: Scene, rng: Generator) -> None:
    """Draw nearly concentric steps and lines: a crucible's bottom, wall and rim in top view."""
    rows, columns = scene.shape
    centre = rng.normal((columns / 2, rows / 2), 0.08 * rows)
    radius, aspect = rows * sample_log_uniform(rng, 0.05, 0.35), rng.lognormal(0, 0.05)
    for _ in range(rng.integers(1, 6)):
        dx, dy = compute_offsets(np.s_[0:rows, 0:columns], *rng.normal(centre, 0.015 * rows))
        edge_px = sample_log_uniform(rng, 0.5, 3 if rng.random() < 0.6 else 0.3 * radius + 3)
        distance = np.clip((np.sqrt(dx * dx + (dy * aspect) ** 2) - radius) / edge_px, -5, 5)
        step = rng.normal(0, 0.08 + 0.7 * radius**2 / rows**2)
        line = keep_or_zero(rng, 0.5, rng.normal(-0.1, 0.15))
        asymmetry = 1 + rng.uniform(-1, 1) * np.clip(dx / radius, -1, 1)
        scene *= np.exp(step * np.tanh(distance) / 2 + line * asymmetry * np.exp(-(distance**2)))
        radius *= rng.uniform(1.1, 2.2)
        if radius > rows:
            break


def draw_patch(
    scene: Scene, radii: Floats, pose: Pose, contrast: float, edge_px: float, rim: float = 0
) -> None:
    """Draw a transparent, untextured patch: a reflection, shadow or meniscus."""
    box, distance_px = compute_signed_distance(radii, pose, scene.shape)
    distance = np.clip(distance_px / min(edge_px, 0.08 * pose.diameter_px + 1), -5, 5)
    scene[box] *= 1 + contrast * (1 + np.tanh(distance)) / 2 + rim * np.exp(-(distance**2))


def draw_specks(scene: Scene, rng: Generator, contrast: float) -> None:
    """Draw dust, pores or precipitates of a few pixels, from sparse to dense."""
    count = int(scene.size * sample_log_uniform(rng, 1e-4, 3e-2)) + 1
    impulses = np.zeros(scene.shape, np.float32)
    impulses.flat[rng.integers(scene.size, size=count)] = rng.exponential(1, count)
    sigma_px = sample_log_uniform(rng, 0.5, 2)
    specks = cv2.GaussianBlur(impulses, (0, 0), sigma_px) * (2 * np.pi * sigma_px**2)
    scene *= np.exp(np.minimum(specks, 2) * contrast * (-1 if rng.random() < 0.7 else 1))


def draw_scratches(scene: Scene, rng: Generator, contrast: float) -> None:
    lines = np.zeros(scene.shape, np.uint8)
    for _ in range(rng.integers(1, 6)):
        start = rng.random(2) * scene.shape[::-1]
        path = start + np.cumsum(rng.normal(rng.normal(0, 12, 2), 3, (12, 2)), axis=0)
        cv2.polylines(lines, [path.astype(np.int32)], False, 255, 1, cv2.LINE_AA)
    blurred = cv2.GaussianBlur(lines.astype(np.float32), (0, 0), rng.uniform(0.4, 1.5))
    scene *= 1 + blurred * (rng.uniform(-1, 1) * contrast / 255)


def draw_text(scene: Scene, rng: Generator, text: str, x: int, y: int) -> None:
    """Draw `text` with its lower left corner at (`x`, `y`), at random above a scale bar."""
    alpha = np.zeros(scene.shape, np.uint8)
    scale = sample_log_uniform(rng, 0.25, 0.9)
    cv2.putText(alpha, text, (x, y), int(rng.integers(4)), scale, 255, 1, cv2.LINE_AA)
    if rng.random() < 0.4:
        cv2.putText(alpha, text[::-1], (x, y - int(36 * scale)), 0, scale, 255, 1, cv2.LINE_AA)
    if rng.random() < 0.3:
        scene[max(y - int(70 * scale), 0) : y + 12, max(x - 8, 0) : x + int(200 * scale)] *= 0.3
    if rng.random() < 0.5:
        alpha[y + 4 : y + 4 + int(8 * scale), x : x + int(rng.integers(30, 90))] = 255
    scene += (rng.choice([0.1, 1.6, 2.2]) - scene) * (alpha / np.float32(255))


@dataclass(frozen=True)
class Bubble:
    """The appearance of a bubble: a circle with a thick dark ring and a transparent centre."""

    ring_contrast: float
    # Relative to the radius.
    ring_width: float
    highlight_contrast: float
    # The fraction of `ring_contrast` that is lost on the illuminated side.
    ring_fading: float = 0
    light_angle: float = 0


def sample_bubble(rng: Generator) -> Bubble:
    return Bubble(rng.uniform(0.2, 0.8), rng.uniform(0.16, 0.36), rng.uniform(0, 0.6))


def draw_bubble(scene: Scene, bubble: Bubble, x: float, y: float, radius_px: float) -> None:
    box = scenes.make_box(x, y, 1.7 * radius_px, scene.shape)
    dx, dy = compute_offsets(box, x, y)
    distance = np.hypot(dx, dy) / radius_px
    ring = np.exp(-np.minimum(((distance - 0.85) / bubble.ring_width) ** 2, 30))
    ring *= 1 - bubble.ring_fading * (1 + np.cos(np.arctan2(dy, dx) - bubble.light_angle)) / 2
    highlight = np.exp(-np.minimum((distance / 0.4) ** 2, 30))
    scene[box] *= 1 - bubble.ring_contrast * ring + bubble.highlight_contrast * highlight
