"""One simulated particle: an outline of exactly known area, and a rendering style."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from microlake.arrays import Floats
from microlake.simulate import scenes
from microlake.simulate.scenes import Box, Scene, keep_or_zero, sample_log_uniform

_ANGLES = np.linspace(-np.pi, np.pi, 720, endpoint=False)


class Pose(NamedTuple):
    x: float
    y: float
    diameter_px: float
    angle: float = 0


def sample_outline(rng: Generator, max_aspect_ratio: float = 2) -> Floats:
    """Return the radii at `_ANGLES` of a random outline with the area of the unit circle."""
    kind = rng.choice(["disc", "superellipse", "polygon", "irregular"], p=[0.12, 0.3, 0.28, 0.3])
    radii: Floats = np.ones_like(_ANGLES)
    if kind == "disc":
        return radii
    if kind == "superellipse":
        power = sample_log_uniform(rng, 2, 8)
        radii = (abs(np.cos(_ANGLES)) ** power + abs(np.sin(_ANGLES)) ** power) ** (-1 / power)
    if kind == "polygon":
        radii = _sample_polygon(rng)
    orders = np.arange(2, 14)[:, None]
    amplitudes = rng.normal(size=orders.shape) / orders ** rng.uniform(1, 2)
    roughness = sample_log_uniform(rng, 0.05, 0.35) if kind == "irregular" else rng.uniform(0, 0.07)
    harmonics = np.cos(orders * _ANGLES + rng.uniform(0, 7, orders.shape))
    radii = radii * np.exp(roughness * (amplitudes * harmonics).sum(axis=0))
    aspect_ratio = max_aspect_ratio ** (rng.random() ** 1.5)
    x, y = radii * np.cos(_ANGLES) * aspect_ratio, radii * np.sin(_ANGLES)
    radii = np.interp(_ANGLES, np.arctan2(y, x), np.hypot(x, y), period=2 * np.pi)
    return np.asarray(radii / np.sqrt(np.mean(radii**2)))


def _sample_polygon(rng: Generator) -> Floats:
    count = rng.integers(3, 9)
    normals = (np.arange(count) + rng.uniform(-0.2, 0.2, count)) * 2 * np.pi / count
    inverse_radii = np.cos(_ANGLES - normals[:, None]).clip(0) / rng.uniform(0.8, 1.2, (count, 1))
    sharpness = sample_log_uniform(rng, 5, 50)
    return np.asarray(np.minimum((inverse_radii**sharpness).sum(axis=0) ** (-1 / sharpness), 2))


@dataclass(frozen=True)
class Style:
    """A particle's shading. Contrasts are relative to the background; negative is darker."""

    contrast: float = 0
    # The fraction of the background's texture that is transmitted.
    transparency: float = 0
    mottle: float = 0
    mottle_zoom: float = 1
    facets: float = 0
    texture_seed: int = 0
    # The contrast of a line along the edge, which may fade on the unlit side.
    rim: float = 0
    rim_px: float = 1
    rim_fading: float = 0
    # Limb darkening or brightening, which decays over the fraction `limb_depth` of the radius.
    limb: float = 0
    limb_depth: float = 0.3
    side_light: float = 0
    light_angle: float = 0
    halo: float = 0
    shadow: float = 0
    # Isolated specular highlights, as from cracks and crystal faces.
    highlights: float = 0


def sample_style(rng: Generator, amplitude: float) -> Style:
    """Sample a dark, bright or transparent particle whose largest contrast is about `amplitude`."""

    def sample_cue(probability: float, dark_probability: float = 0.5) -> float:
        value = rng.uniform(0.15, 1) * (-1 if rng.random() < dark_probability else 1)
        return keep_or_zero(rng, probability, value)

    contrast, rim, limb = sample_cue(0.75), 1.6 * sample_cue(0.55, 0.8), sample_cue(0.35, 0.65)
    mottle, facets = 0.5 * sample_cue(0.65), 0.6 * sample_cue(0.4)
    if not (contrast or rim or limb):
        rim = -rng.uniform(0.4, 1.5)
    scale = amplitude / max(abs(contrast + limb), abs(rim) / 1.6, 1.5 * abs(mottle), abs(contrast))
    return Style(
        contrast=contrast * scale,
        transparency=float(rng.choice([0, rng.random(), 1])),
        mottle=mottle * scale,
        mottle_zoom=sample_log_uniform(rng, 0.25, 2.5),
        facets=facets * scale,
        texture_seed=int(rng.integers(1_000_000)),
        rim=rim * scale,
        rim_px=sample_log_uniform(rng, 0.7, 2.4),
        rim_fading=keep_or_zero(rng, 0.7, rng.uniform(0.3, 1.2)),
        limb=limb * scale,
        limb_depth=sample_log_uniform(rng, 0.1, 0.8),
        side_light=0.7 * sample_cue(0.3) * scale,
        light_angle=rng.uniform(0, 2 * np.pi),
        halo=0.3 * sample_cue(0.3) * amplitude,
        shadow=keep_or_zero(rng, 0.2, rng.uniform(0.1, 0.7) * amplitude),
    )


def sample_faint_style(rng: Generator, amplitude: float) -> Style:
    """Sample a glassy particle that differs from the melt only in rim, mottle and facets."""
    return replace(
        sample_style(rng, 0.3 * amplitude),
        transparency=rng.uniform(0.4, 1),
        mottle=amplitude * rng.uniform(0, 0.3),
        facets=amplitude * keep_or_zero(rng, 0.7, rng.uniform(0.1, 0.6)),
        rim=amplitude * rng.uniform(0.5, 1.6) * (-1 if rng.random() < 0.85 else 1),
        rim_fading=rng.uniform(0.5, 1.3),
    )


def sample_granular_style(rng: Generator, amplitude: float) -> Style:
    """Sample a porous or cracked particle without a rim, whose contrast fades towards its edge."""
    contrast = amplitude * rng.uniform(0.1, 1) * (1 if rng.random() < 0.6 else -1)
    return replace(
        sample_style(rng, 0.25 * amplitude),
        contrast=contrast,
        transparency=rng.uniform(0.3, 1),
        limb=-contrast * rng.uniform(0.2, 1.1),
        limb_depth=sample_log_uniform(rng, 0.15, 0.7),
        mottle=amplitude * rng.uniform(0.1, 0.45),
        mottle_zoom=sample_log_uniform(rng, 0.2, 1.2),
        facets=amplitude * keep_or_zero(rng, 0.5, rng.uniform(0, 0.4)),
        highlights=amplitude * keep_or_zero(rng, 0.6, rng.uniform(-0.4, 1)),
    )


def compute_signed_distance(radii: Floats, pose: Pose, shape: tuple[int, ...]) -> tuple[Box, Scene]:
    """Return a box around the outline, and each pixel's distance to it in px, positive inside."""
    radius = pose.diameter_px / 2
    box = scenes.make_box(pose.x, pose.y, radius * (float(radii.max()) + 0.4) + 4, shape)
    dx, dy = scenes.compute_offsets(box, pose.x, pose.y)
    turns = (np.arctan2(dy, dx) - float(pose.angle % (2 * np.pi))) / (2 * np.pi) + 2.5
    index = (turns * len(radii) + 0.5).astype(np.intp) % len(radii)
    slope = (np.roll(radii, -1) - np.roll(radii, 1)) * len(radii) / (4 * np.pi)
    radii_px, cosines = np.array([radii * radius, radii / np.hypot(radii, slope)], np.float32)
    distance, edge_px = np.sqrt(dx * dx + dy * dy), radii_px[index]
    # The cosine converts a radial distance to a normal distance, which is valid near the edge only.
    weight = np.minimum(distance / edge_px, 1) ** 2
    return box, (edge_px - distance) * (weight * cosines[index] + (1 - weight) * cosines.min())


def compute_coverage(signed_distance_px: Scene) -> Scene:
    """Return the fraction of each pixel that the particle covers."""
    return np.clip(signed_distance_px + 0.5, 0, 1)


def draw_particle(scene: Scene, radii: Floats, style: Style, pose: Pose) -> tuple[Box, Scene]:
    """Draw a particle into `scene`, and return the result of `compute_signed_distance`."""
    box, distance = compute_signed_distance(radii, pose, scene.shape)
    radius, (dx, dy) = pose.diameter_px / 2, scenes.compute_offsets(box, pose.x, pose.y)
    light = dx * float(np.cos(style.light_angle)) + dy * float(np.sin(style.light_angle))
    light = np.clip(light / radius, -1, 1)
    background, median = scene[box], float(np.median(scene[box][::3, ::3]))
    body = style.transparency * background + (1 - style.transparency) * median
    shading = style.contrast + style.side_light * light + _render_texture(style, pose, box)
    shading += style.limb * np.exp(-distance.clip(0) / (style.limb_depth * radius))
    falloff = np.exp(distance.clip(-6 * radius, 0) / (0.1 * radius + 0.7))
    outer = background * (1 + falloff * (style.halo - style.shadow * (-light).clip(0)))
    blended = outer + compute_coverage(distance) * (body * np.maximum(1 + shading, 0.03) - outer)
    rim, seed = np.exp(-np.minimum((distance / style.rim_px) ** 2, 30)), style.texture_seed
    ripple = np.sin(np.arctan2(dy, dx) * (2 + seed % 3) + seed % 7)
    rim *= (1 - style.rim_fading * (0.5 - light / 2 + seed % 5 / 12 * ripple)).clip(0)
    scene[box] = blended * np.maximum(1 + style.rim * rim, 0.03)
    return box, distance


def _render_texture(style: Style, pose: Pose, box: Box) -> Scene:
    """Return the mottle and facets in `box`, which translate and rotate with `pose`."""
    size = (box[1].stop - box[1].start, box[0].stop - box[0].start)
    centre = np.array([pose.x - box[1].start, pose.y - box[0].start])

    def warp_texture(texture: Scene, zoom: float) -> Scene:
        matrix = cv2.getRotationMatrix2D((0, 0), np.degrees(pose.angle), 1 / zoom)
        matrix[:, 2] = divmod(style.texture_seed % 65536, 256) - matrix[:, :2] @ centre
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(texture, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT)

    index = style.texture_seed % scenes.TEXTURE_COUNT
    facet_zoom = pose.diameter_px / (45 + style.texture_seed % 70)
    mottle = style.mottle * warp_texture(scenes.make_noise_texture(index), style.mottle_zoom)
    if style.highlights:
        texture = scenes.make_noise_texture((index + 7) % scenes.TEXTURE_COUNT)
        mottle += style.highlights * (warp_texture(texture, 0.6 * style.mottle_zoom) - 1.2).clip(0)
    return mottle + style.facets * warp_texture(scenes.make_facet_texture(index), facet_zoom)
