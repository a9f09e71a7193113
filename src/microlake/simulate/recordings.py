"""Random recordings of a melt, which train the starter model. Frames render independently.

`time` runs from 0 at the first frame to 1 at the last.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from microlake.arrays import Floats, GreyImage
from microlake.simulate import distractors, particles, scenes
from microlake.simulate.distractors import Bubble, draw_bubble, draw_patch
from microlake.simulate.particles import Pose, Style, sample_outline
from microlake.simulate.scenes import Scene, keep_or_zero, sample_background, sample_log_uniform
from microlake.simulate.stills import Rendering

type Trajectory = Callable[[float], Pose]
type StyleSampler = Callable[[Generator, float], Style]

# Each sampler with its maximum amplitude.
_STYLE_SAMPLERS: list[tuple[StyleSampler, float]] = [
    (particles.sample_faint_style, 0.25),
    (particles.sample_style, 0.8),
    (particles.sample_granular_style, 0.4),
]


@dataclass(frozen=True)
class _Particle:
    radii: Floats
    style: Style
    trajectory: Trajectory
    is_static: bool


@dataclass(frozen=True)
class Frame:
    image: GreyImage
    truth: Rendering
    # The pose of each visible particle, and whether its position and size are constant.
    particles: list[tuple[Pose, bool]]


class Recording:
    """A square video of particles and distractors, with varying exposure, focus and framing."""

    def __init__(self, rng: Generator, size_px: int, diameter_px: float) -> None:
        self._rng, self._size_px = rng, size_px
        sample_style, max_amplitude = _STYLE_SAMPLERS[rng.choice(3, p=[0.45, 0.25, 0.3])]
        self._amplitude = amplitude = sample_log_uniform(rng, 0.05, max_amplitude)
        self._particles = self._sample_particles(sample_style, diameter_px)
        contrast = keep_or_zero(rng, 0.9, min(amplitude * sample_log_uniform(rng, 0.08, 2), 0.25))
        self._melt = _sample_melt(rng, size_px, contrast, amplitude)
        self._flow = sample_background(rng, (size_px, size_px), contrast * rng.random())
        flow_sigma_px = keep_or_zero(rng, 0.7, sample_log_uniform(rng, 2, 2 * size_px))
        self._flow_px = rng.normal(0, flow_sigma_px, 2)
        self._bubbles = [self._sample_free_bubble() for _ in range(rng.integers(7))]
        self._reflections = [self._sample_reflection() for _ in range(rng.poisson(0.8))]
        self._attached_bubble_count = int(keep_or_zero(rng, 0.35, float(rng.integers(1, 5))))
        meniscus_probability = 0.65 if sample_style is particles.sample_granular_style else 0.1
        self._meniscus = keep_or_zero(rng, meniscus_probability, amplitude * rng.uniform(0.1, 0.8))
        self._meniscus_offset = rng.normal(0, 0.18, 2)
        self._is_tumbling = rng.random() < 0.3
        self._text_seeds = rng.integers(2**31, size=rng.choice([0, 0, 1, 2]))
        self._flicker = keep_or_zero(rng, 0.7, sample_log_uniform(rng, 0.01, 0.35))
        self._jitter_px = keep_or_zero(rng, 0.3, sample_log_uniform(rng, 0.2, 4))
        drift_sigma_px = keep_or_zero(rng, 0.25, size_px * sample_log_uniform(rng, 0.005, 0.2))
        self._drift_px = rng.normal(0, drift_sigma_px, 2)
        self._reframing_time = rng.uniform(0.1, 0.9) if rng.random() < 0.15 else np.inf
        self._zoom = float(rng.choice([1, sample_log_uniform(rng, 0.5, 2.2)]))
        self._shift_px = rng.normal(0, 0.12 * size_px, 2)
        noise = amplitude * sample_log_uniform(rng, 0.03, 0.4) * np.sqrt(diameter_px / 50)
        noise, white_level = min(noise, 0.15), rng.uniform(1.4, 2.6)
        self._camera = scenes.sample_camera(rng, self._melt * 0.8, noise, diameter_px, white_level)

    def render_frame(self, time: float) -> Frame:
        rng = self._rng
        zoom, shift = (self._zoom, self._shift_px) if time > self._reframing_time else (1.0, 0)
        offset = (1 - zoom) * self._size_px / 2 + shift + time * self._drift_px
        offset = offset + rng.normal(0, self._jitter_px, 2)

        def project_pose(pose: Pose) -> Pose:
            x, y = (zoom * np.array(pose[:2]) + offset).tolist()
            return Pose(x, y, zoom * pose.diameter_px, pose.angle)

        scene = _warp_scene(self._melt, zoom, offset)
        truth = Rendering(scene * _warp_scene(self._flow, zoom, offset + time * self._flow_px))
        for radii, trajectory, contrast, edge_px in self._reflections:
            truth.distractors.append(pose := project_pose(trajectory(time)))
            draw_patch(truth.scene, radii, pose, contrast * rng.uniform(0.7, 1.2), edge_px)
        visible_particles = [
            (pose, particle.is_static)
            for particle in self._particles
            if self._draw_particle(truth, particle, pose := project_pose(particle.trajectory(time)))
        ]
        for bubble, trajectory in self._bubbles:
            _draw_free_bubble(truth, bubble, project_pose(trajectory(time)))
        return Frame(self._capture_image(truth), truth, visible_particles)

    def _sample_particles(self, sample_style: StyleSampler, diameter_px: float) -> list[_Particle]:
        """Return the dissolving particle, followed by the inert ones."""
        rng, size_px, amplitude = self._rng, self._size_px, self._amplitude
        trajectory = _add_dissolution(rng, self._sample_trajectory(diameter_px, 0.75, 0.35))
        sampled = [_Particle(sample_outline(rng), sample_style(rng, amplitude), trajectory, False)]
        for _ in range(rng.poisson(0.7)):
            is_static = rng.random() < 0.7
            inert_diameter_px = min(diameter_px * sample_log_uniform(rng, 0.25, 1.5), size_px / 4)
            trajectory = self._sample_trajectory(inert_diameter_px, float(not is_static), 0.45)
            style = (sample_style if rng.random() < 0.5 else particles.sample_style)(rng, amplitude)
            sampled.append(_Particle(sample_outline(rng), style, trajectory, is_static))
        return sampled

    def _sample_trajectory(
        self, diameter_px: float, motion_probability: float, max_offset: float
    ) -> Trajectory:
        """Sample a smooth path within the fraction `max_offset` of the frame from its centre."""
        rng, size_px = self._rng, self._size_px
        range_px = max(min(max_offset * size_px, (size_px - diameter_px) / 2), 1)
        motion_px = range_px * sample_log_uniform(rng, 0.05, 1)
        motion_px = keep_or_zero(rng, motion_probability, motion_px)
        centre = size_px / 2 + rng.uniform(-1, 1, 2) * (range_px - motion_px)
        phase, frequency = rng.uniform(0, 7, 3), rng.uniform(1, 15, 2)
        angular_velocity = rng.normal(0, 3) if motion_px else 0

        def get_pose(time: float) -> Pose:
            x, y = (centre + motion_px * np.sin(phase[:2] + frequency * time)).tolist()
            return Pose(x, y, diameter_px, float(phase[2] + angular_velocity * time))

        return get_pose

    def _sample_free_bubble(self) -> tuple[Bubble, Trajectory]:
        rng = self._rng
        initial_px = sample_log_uniform(rng, 4, 24 if rng.random() < 0.7 else self._size_px / 2.5)
        trajectory = self._sample_trajectory(initial_px, 0.5, 0.5)
        start, end = np.sort(rng.uniform(-0.6, 1.6, 2)) if rng.random() < 0.4 else (-1, 2)
        growth_rate = keep_or_zero(rng, 0.3, rng.uniform(-0.5, 1))

        def get_pose(time: float) -> Pose:
            diameter_px = initial_px * (1 + growth_rate * time) * (start < time < end)
            return trajectory(time)._replace(diameter_px=float(diameter_px))

        return _sample_bubble(rng, self._amplitude), get_pose

    def _sample_reflection(self) -> tuple[Floats, Trajectory, float, float]:
        """Return the radii, trajectory, contrast and edge width in px of a reflection."""
        rng = self._rng
        diameter_px = self._size_px * sample_log_uniform(rng, 0.04, 0.35)
        trajectory = self._sample_trajectory(diameter_px, 0, 0.4)
        jitter = keep_or_zero(rng, 0.6, rng.uniform(0, 0.2))

        def sample_pose(time: float) -> Pose:
            x, y, _, angle = trajectory(time)
            dx, dy, log_scale, rotation = rng.normal(0, jitter, 4).tolist()
            x, y = x + dx * diameter_px / 2, y + dy * diameter_px / 2
            return Pose(x, y, diameter_px * 2**log_scale, angle + 3 * rotation)

        contrast = float(np.clip(rng.normal(0, 0.08 + self._amplitude), -0.6, 1))
        return sample_outline(rng, 2.5), sample_pose, contrast, sample_log_uniform(rng, 0.6, 6)

    def _draw_particle(self, truth: Rendering, particle: _Particle, pose: Pose) -> bool:
        """Draw `particle` with its meniscus and attached bubbles. Return True if it is visible."""
        rng, diameter_px = self._rng, pose.diameter_px
        if diameter_px < 3:
            return False
        is_main = particle is self._particles[0]
        if is_main and self._meniscus:
            x, y = (pose[:2] + diameter_px * self._meniscus_offset).tolist()
            halo = Pose(x, y, diameter_px * rng.uniform(0.9, 1.5), rng.uniform(0, 7))
            contrast, rim = self._meniscus * rng.normal((-0.2, -0.4), 0.35)
            radii = sample_outline(rng, 1.3)
            draw_patch(truth.scene, radii, halo, contrast, rng.uniform(0.7, 3), rim)
        # A tumbling particle has a different texture in each frame.
        seed_offset = int(rng.integers(99)) * (is_main and self._is_tumbling)
        style = replace(particle.style, texture_seed=particle.style.texture_seed + seed_offset)
        if not truth.add_particle(particle.radii, style, pose, max_overlap=0):
            return False
        for _ in range(self._attached_bubble_count * is_main):
            index = rng.integers(len(particle.radii))
            angle = 2 * np.pi * (index / len(particle.radii) - 0.5) + pose.angle
            radius_px = max(diameter_px * sample_log_uniform(rng, 0.04, 0.25), 1.5)
            distance = particle.radii[index] * diameter_px / 2 + radius_px * rng.uniform(-0.2, 1.3)
            x, y = pose.x + distance * np.cos(angle), pose.y + distance * np.sin(angle)
            draw_bubble(truth.scene, _sample_bubble(rng, self._amplitude), x, y, radius_px)
        return True

    def _capture_image(self, truth: Rendering) -> GreyImage:
        rng, scene, camera = self._rng, truth.scene, self._camera
        if self._flicker:
            gradient = cv2.resize(rng.standard_normal((2, 2), np.float32), scene.shape)
            exposure = np.exp(self._flicker * (rng.normal() + 0.3 * gradient))
            scene = np.maximum(scene, 0.01) ** rng.lognormal(0, self._flicker) * exposure
        for text_rng in map(np.random.default_rng, self._text_seeds):
            x, y = int(text_rng.integers(len(scene) - 40)), int(text_rng.integers(10, len(scene)))
            if not truth.labels[max(y - 30, 0) : y + 10, x : x + 100].any():
                unit = text_rng.choice(["s", "C", "um"])
                distractors.draw_text(scene, text_rng, f"{rng.uniform(0, 1600):.1f} {unit}", x, y)
                truth.distractors.append(Pose(x + 20, y - 5, rng.uniform(8, 25)))
        blur_px = camera.blur_px * (rng.uniform(1, 2.5) if rng.random() < 0.1 else 1)
        return replace(camera, blur_px=blur_px).capture_image(scene.astype(np.float32), rng)


def _add_dissolution(rng: Generator, trajectory: Trajectory) -> Trajectory:
    """Return `trajectory` with a plateau and then a dissolution, which may end after time 1."""
    onset, end = keep_or_zero(rng, 0.3, rng.uniform(0, 0.5)), sample_log_uniform(rng, 0.6, 2)
    exponent = rng.uniform(0.4, 1)

    def get_pose(time: float) -> Pose:
        pose, remainder = trajectory(time), np.clip((end - time) / (end - onset), 0, 1)
        return pose._replace(diameter_px=float(pose.diameter_px * remainder**exponent))

    return get_pose


def _sample_melt(rng: Generator, size_px: int, contrast: float, speck_amplitude: float) -> Scene:
    melt = sample_background(rng, (size_px, size_px), contrast)
    if rng.random() < 0.3:
        distractors.draw_wall(melt, rng)
    if rng.random() < 0.4:
        distractors.draw_crucible(melt, rng)
    if rng.random() < 0.15:
        distractors.draw_scratches(melt, rng, min(10 * contrast, 1))
    if rng.random() < 0.25:
        distractors.draw_specks(melt, rng, speck_amplitude * sample_log_uniform(rng, 0.2, 1.5))
    return np.asarray(melt / np.median(melt[::4, ::4]), np.float32)


def _sample_bubble(rng: Generator, amplitude: float) -> Bubble:
    bubble = distractors.sample_bubble(rng)
    if rng.random() < 0.4:
        return bubble
    contrast = min(amplitude * sample_log_uniform(rng, 0.7, 4), 0.9)
    ring_width = sample_log_uniform(rng, 0.08, 0.3)
    highlight_contrast = contrast * keep_or_zero(rng, 0.6, rng.random())
    ring_fading = keep_or_zero(rng, 0.6, rng.random())
    return Bubble(contrast, ring_width, highlight_contrast, ring_fading, rng.uniform(0, 7))


def _draw_free_bubble(truth: Rendering, bubble: Bubble, pose: Pose) -> None:
    x, y, diameter_px, _ = pose
    top, bottom, left, right = (
        max(int(centre + offset * diameter_px), 0) for centre in (y, x) for offset in (-0.4, 0.4)
    )
    # The label of an occluded particle would train the network to predict false positives.
    occluded_px = np.count_nonzero(truth.labels[top:bottom, left:right])
    if diameter_px and occluded_px <= 0.1 * np.count_nonzero(truth.labels == 1):
        draw_bubble(truth.scene, bubble, x, y, diameter_px / 2)
        truth.distractors.append(pose)


def _warp_scene(scene: Scene, zoom: float, offset_px: Floats) -> Scene:
    matrix = np.column_stack([zoom * np.eye(2), offset_px])
    return cv2.warpAffine(scene, matrix, scene.shape, borderMode=cv2.BORDER_REFLECT)
