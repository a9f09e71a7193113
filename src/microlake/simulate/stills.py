"""Still images of many particles with exact ground truth, which train the starter model."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from microlake.arrays import GreyImage, Integers
from microlake.simulate import distractors, particles, scenes
from microlake.simulate.particles import Pose, Style, sample_outline
from microlake.simulate.scenes import Camera, Scene, keep_or_zero, sample_log_uniform


class Rendering:
    """A scene with its ground truth: each pixel's particle label (from 1) and covered fraction."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.labels: Integers = np.zeros(scene.shape, np.uint16)
        self.coverage: Scene = np.zeros(scene.shape, np.float32)
        self.distractors: list[Pose] = []
        self.particle_count = 0

    def add_particle(self, radii: Scene, style: Style, pose: Pose, max_overlap: float) -> bool:
        """Draw a particle, or return False if its overlapping fraction exceeds `max_overlap`."""
        box, distance_px = particles.compute_signed_distance(radii, pose, self.scene.shape)
        covered = self.labels[box][distance_px > 0]
        if not covered.size or np.count_nonzero(covered) > max_overlap * covered.size:
            return False
        particles.draw_particle(self.scene, radii, style, pose)
        self.particle_count += 1
        self.labels[box][distance_px > 0] = self.particle_count
        coverage = self.coverage[box] + particles.compute_coverage(distance_px)
        self.coverage[box] = np.minimum(coverage, 1)
        return True


def simulate_particles(
    shape: tuple[int, int], seed: int, max_count: int = 25, diameter_px: float = 30
) -> tuple[GreyImage, Integers]:
    """Return an SEM-like uint8 image of `shape` and its label image (0 is the background).

    Up to `max_count` particles have log-normal diameters with the median `diameter_px`. They may
    touch each other and the border.
    """
    rng = np.random.default_rng(seed)
    truth = Rendering(scenes.sample_background(rng, shape, 0.06))
    for _ in range(4 * max_count):
        if (index := truth.particle_count) < max_count:
            x, y = rng.random(2) * shape[::-1]
            pose = Pose(x, y, diameter_px * rng.lognormal(0, 0.25), rng.uniform(0, 7))
            style = Style(rng.uniform(0.9, 1.3), mottle=0.08, limb=0.5, texture_seed=index)
            truth.add_particle(sample_outline(rng, 1.6), style, pose, max_overlap=0.01)
    camera = Camera(blur_px=0.7, noise=0.1, black_level=0.4, white_level=3.2)
    return camera.capture_image(truth.scene, rng), truth.labels


def sample_still(rng: Generator) -> tuple[GreyImage, Rendering]:
    """Return a small image of one powder, from sparse to densely packed, and its ground truth."""
    median_px, amplitude = sample_log_uniform(rng, 5, 90), sample_log_uniform(rng, 0.2, 0.9)
    size_px = int(np.clip(4 * median_px, 72, 224))
    truth = _sample_substrate(rng, size_px, amplitude * sample_log_uniform(rng, 0.02, 0.35))
    base_style = _sample_opaque_style(rng, amplitude)
    max_aspect_ratio = float(rng.choice([1.1, 1.5, 2.5, 6], p=[0.3, 0.4, 0.2, 0.1]))
    outlines = [sample_outline(rng, max_aspect_ratio) for _ in range(rng.integers(1, 5))]
    log_sigma, max_overlap = rng.uniform(0.03, 0.5), sample_log_uniform(rng, 0.005, 0.15)
    contact_probability, previous = rng.random(), Pose(size_px / 2, size_px / 2, 0)
    attempt_count = int(sample_log_uniform(rng, 0.15, 4) * (size_px / median_px) ** 2) + 1
    for index in range(min(attempt_count, 80)):
        diameter_px, angle = max(median_px * rng.lognormal(0, log_sigma), 3.5), rng.uniform(0, 7)
        x, y = size_px * rng.random(2)
        if rng.random() < contact_probability:
            distance = (previous.diameter_px + diameter_px) / 2 * rng.uniform(0.85, 1.1)
            x, y = previous.x + distance * np.cos(angle), previous.y + distance * np.sin(angle)
        contrast = base_style.contrast * rng.lognormal(0, 0.2)
        style = replace(base_style, contrast=contrast, texture_seed=index * 997)
        pose = Pose(x, y, diameter_px, rng.uniform(0, 7))
        if truth.add_particle(outlines[index % len(outlines)], style, pose, max_overlap):
            previous = pose
    noise = amplitude * sample_log_uniform(rng, 0.02, 0.7) * np.sqrt(median_px / 35)
    return _capture_still(truth, rng, noise, median_px), truth


def _sample_opaque_style(rng: Generator, amplitude: float) -> Style:
    """Sample a particle that is usually much darker or brighter, as in electron microscopy."""
    style = particles.sample_style(rng, amplitude)
    if rng.random() < 0.25:
        return style
    contrast = amplitude * rng.choice([-1, 1.5])
    return replace(
        style,
        contrast=contrast,
        limb=contrast * keep_or_zero(rng, 0.6, rng.uniform(-0.8, 0.7)),
        rim=style.rim * keep_or_zero(rng, 0.4, 0.5),
        mottle=style.mottle * rng.random(),
        facets=style.facets * rng.random(),
    )


def _sample_substrate(rng: Generator, size_px: int, contrast: float) -> Rendering:
    scene = scenes.sample_background(rng, (size_px, size_px), keep_or_zero(rng, 0.92, contrast))
    if rng.random() < 0.25:
        distractors.draw_wall(scene, rng)
    if rng.random() < 0.15:
        distractors.draw_scratches(scene, rng, min(10 * contrast, 1))
    return Rendering(scene)


def _capture_still(truth: Rendering, rng: Generator, noise: float, diameter_px: float) -> GreyImage:
    scene = truth.scene
    x, y = int(rng.integers(len(scene) - 40)), int(rng.integers(10, len(scene)))
    occluded_px = np.count_nonzero(truth.labels[max(y - 30, 0) : y + 10, x : x + 100])
    if rng.random() < 0.4 and occluded_px <= 0.1 * np.count_nonzero(truth.labels):
        digits = "".join(rng.choice(list("00000123456789.:"), rng.integers(3, 8)))
        distractors.draw_text(scene, rng, f"{digits} {rng.choice(['s', 'C', 'um', 'kV'])}", x, y)
        truth.distractors += [Pose(x + dx, y - 5, rng.uniform(8, 25)) for dx in (5, 20, 35)]
    white_level = max(float(scene.max()) * rng.uniform(0.92, 1.5), rng.uniform(1.3, 2.5))
    camera = scenes.sample_camera(rng, scene, noise, diameter_px, white_level)
    return camera.capture_image(scene, rng)
