"""Render dissolutions outside the starter's training distribution, without its simulator.

A particle is a polygon with a thickness map, drawn by one of six optical models.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SHAPE = (320, 400)
PIXEL_SIZE_UM, FRAME_INTERVAL_S, SATURATION_INDEX = 4.0, 2.0, 0.1
APPEARANCES = ("refractive", "absorbing", "relief", "incandescent", "phase", "speckled")
DISTRACTORS = ("large_bubble", "inclusion", "debris", "reflection", "crucible", "bubble_swarm")
RECORDING_FAULTS = ("zoom", "pause", "slower", "playback", "defocus", "stage_move", "half_out")
FAULTS = DISTRACTORS + RECORDING_FAULTS
_ROWS, _COLUMNS = np.indices(SHAPE, np.float32) + 0.5


@dataclass
class Scene:
    """One video. An even `seed` is clean, and an odd one has a distractor or a recording fault."""

    seed: int

    def __post_init__(self):
        self.rng = rng = np.random.default_rng([2027, self.seed])
        self.appearance = APPEARANCES[self.seed // 2 % len(APPEARANCES)]
        self.fault = FAULTS[self.seed // 2 % len(FAULTS)] if self.seed % 2 else None
        # Only an overlay clock distinguishes a playback rate from real time.
        self.has_overlay = self.fault == "playback" or rng.random() < 0.6
        self.initial_um, self.lifetime_s = rng.uniform(260, 440), rng.uniform(110, 220)
        radius_m = self.initial_um / 2e6
        self.diffusivity_m2_s = radius_m**2 / (2 * SATURATION_INDEX * self.lifetime_s)
        self.frames_per_s = 25 if self.fault == "playback" else 1 / FRAME_INTERVAL_S
        self.times_s = self._make_times()
        self.diameters_um = self.initial_um * np.sqrt((1 - self.times_s / self.lifetime_s).clip(0))
        self.polygon, self.distractor_polygon = make_polygon(rng), make_polygon(rng)
        self.contrast, self.texture = rng.uniform(0.15, 0.45), make_noise(rng, rng.uniform(1, 3))
        self.melt = 1 + rng.uniform(0.01, 0.06) * make_noise(rng, rng.uniform(6, 25))
        self.melt *= 1 - rng.uniform(0, 0.4) * ((_ROWS - 160) ** 2 + (_COLUMNS - 200) ** 2) / 256**2
        self.photon_count, self.blur_px = rng.uniform(800, 6000), rng.uniform(0.5, 1.2)
        self.phases, self.speeds = rng.uniform(0, 7, 3), rng.uniform(0.002, 0.03, 3)
        self.distractor_xy = np.array([rng.choice([60, 340]), rng.uniform(90, 240)])
        count = 25 if self.fault == "bubble_swarm" else rng.integers(4)
        self.bubbles = rng.uniform((0, 0, 2, -0.4, -0.4), (400, 320, 9, 0.4, 0.4), (count, 5))
        self.zoom = rng.choice([0.7, 1.5])

    def _make_times(self):
        steps = np.full(300, FRAME_INTERVAL_S)
        fault_frame = int(self.rng.uniform(0.3, 0.5) * self.lifetime_s / FRAME_INTERVAL_S)
        if self.fault == "pause":
            steps[fault_frame] = 0.25 * self.lifetime_s
        if self.fault == "slower":
            steps[fault_frame:] *= 2
        times_s = np.cumsum(steps) - steps[0]
        return times_s[times_s < 1.08 * self.lifetime_s]

    def render_frame(self, frame):
        """Return the uint8 image and the particle's mask at the index `frame`."""
        time_s = self.times_s[frame]
        progress = time_s / self.lifetime_s
        is_faulty = 0.4 < progress < 0.6
        zoom = self.zoom if self.fault == "zoom" and progress > 0.45 else 1
        shift_px = 70 * (self.fault == "stage_move" and progress > 0.45)
        transform = np.array(
            [[zoom, 0, 200 * (1 - zoom) + shift_px], [0, zoom, 160 * (1 - zoom)]], float
        )
        image = cv2.warpAffine(self.melt, transform, SHAPE[::-1], borderMode=cv2.BORDER_REFLECT)
        self._draw_distractor(image, time_s)
        angles = self.phases + self.speeds * time_s
        centre = transform @ (200 + 50 * np.sin(angles[0]), 160 + 50 * np.sin(angles[1]), 1)
        if self.fault == "half_out" and is_faulty:
            centre[0] = 395
        diameter_px = zoom * self.diameters_um[frame] / PIXEL_SIZE_UM
        coverage = self._draw_solid(image, self.polygon, centre, diameter_px, angles[2])
        for x, y, radius, speed_x, speed_y in self.bubbles:
            draw_bubble(image, transform @ (x + speed_x * time_s, y + speed_y * time_s, 1), radius)
        blur_px = 7 if self.fault == "defocus" and is_faulty else self.blur_px
        image = cv2.GaussianBlur(image, (0, 0), blur_px).clip(0)
        noise = np.random.default_rng([self.seed, frame]).standard_normal(SHAPE, np.float32)
        image += noise * np.sqrt(image / self.photon_count)
        pixels = (image * 125 * (1 + 0.05 * np.sin(time_s / 9))).clip(0, 255).astype(np.uint8)
        return draw_overlay(pixels, time_s, zoom) if self.has_overlay else pixels, coverage > 0.5

    def _draw_distractor(self, image, time_s):
        distance = np.hypot(_COLUMNS - self.distractor_xy[0], _ROWS - self.distractor_xy[1])
        match self.fault:
            case "large_bubble":
                draw_bubble(image, self.distractor_xy, 38 + 0.05 * time_s)
            case "inclusion":
                self._draw_solid(image, self.distractor_polygon, self.distractor_xy, 70, 0)
            case "debris":
                centre = np.add(self.distractor_xy, (0, 50 * np.sin(time_s / 40)))
                self._draw_solid(image, self.distractor_polygon, centre, 55, time_s / 50)
            case "reflection":
                image *= 1 + 0.4 / (1 + (distance / (40 + 4 * np.sin(time_s / 5))) ** 12)
            case "crucible":
                radius = np.hypot(_COLUMNS - 205, _ROWS - 155)
                image *= np.interp(radius, [88, 91, 94, 150, 156], [1, 0.75, 0.9, 0.7, 1.5])

    def _draw_solid(self, image, polygon, centre, diameter_px, angle):
        """Draw `polygon` into `image`, and return each pixel's covered fraction."""
        coverage = np.zeros(SHAPE, np.float32)
        if diameter_px < 2:
            return coverage
        cos, sin = np.cos(angle), np.sin(angle)
        points = polygon @ [[cos, sin], [-sin, cos]] * diameter_px + centre
        coverage = rasterize_polygon(points)
        distance = cv2.distanceTransform((coverage > 0.5).view(np.uint8), cv2.DIST_L2, 5)
        thickness = cv2.GaussianBlur(np.sqrt(distance / (distance.max() + 1e-6)), (0, 0), 0.8)
        pose = np.array([[cos, -sin, centre[0]], [sin, cos, centre[1]]])
        texture = cv2.warpAffine(self.texture, pose, SHAPE[::-1], borderMode=cv2.BORDER_WRAP)
        image[:] = shade_particle(
            self.appearance, image, coverage, thickness, self.contrast, texture
        )
        return coverage


def shade_particle(appearance, melt, coverage, thickness, contrast, texture):
    slope_y, slope_x = np.gradient(thickness)
    match appearance:
        case "refractive":
            x, y = _COLUMNS - 0.5 + 150 * slope_x, _ROWS - 0.5 + 150 * slope_y
            refracted = cv2.remap(melt, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
            body = refracted * np.exp(-contrast * 12 * np.hypot(slope_x, slope_y)) + 0.015 * texture
        case "absorbing":
            body = melt * np.exp(-contrast * (0.6 + 2 * thickness + 0.15 * texture))
        case "relief":
            light = np.tanh(15 * (slope_x + 0.5 * slope_y) + 1.5 * np.gradient(texture)[1])
            body = melt * (1 - 0.5 * contrast + 0.8 * contrast * light)
        case "incandescent":
            melt = melt + 0.4 * contrast * cv2.GaussianBlur(coverage, (0, 0), 6)
            body = melt + contrast * (0.7 + 0.5 * thickness + 0.2 * np.tanh(3 * texture))
        case "phase":
            return melt * (1 - 1.5 * contrast * (coverage - cv2.GaussianBlur(coverage, (0, 0), 5)))
        case _:
            body = melt * (1 + 0.6 * contrast * np.tanh(2 * texture) - 0.2 * contrast)
    return melt + coverage * (body - melt)


def make_noise(rng, sigma_px):
    noise = cv2.GaussianBlur(rng.standard_normal(SHAPE, np.float32), (0, 0), sigma_px)
    return (noise - noise.mean()) / noise.std()


def make_polygon(rng):
    """Return a centred convex hull with cut corners and an equivalent diameter of 1."""
    samples = rng.uniform(-1, 1, (rng.integers(10, 40), 2)) * (1, rng.uniform(0.7, 1))
    points = cv2.convexHull(samples.astype(np.float32))[:, 0]
    for _ in range(rng.integers(4)):
        next_points = np.roll(points, -1, axis=0)
        points = (
            np.stack([3 * points + next_points, points + 3 * next_points], 1).reshape(-1, 2) / 4
        )
    moments = cv2.moments(points)
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    return (points - centre) / (2 * np.sqrt(moments["m00"] / np.pi))


def rasterize_polygon(points):
    """Return coverage from the signed distance to the nearest side, unbiased at any size."""
    coverage = np.zeros(SHAPE, np.float32)
    (left, top), (right, bottom) = np.maximum([points.min(0) - 2, points.max(0) + 3], 0).astype(int)
    box = np.s_[top:bottom, left:right]
    distance = np.full(coverage[box].shape, np.inf)
    for (x, y), (dx, dy) in zip(points, np.roll(points, -1, axis=0) - points, strict=True):
        cross = dx * (_ROWS[box] - y) - dy * (_COLUMNS[box] - x)
        distance = np.minimum(distance, cross / np.hypot(dx, dy))
    coverage[box] = (distance + 0.5).clip(0, 1)
    return coverage


def draw_bubble(image, centre, radius_px):
    left, top, right, bottom = np.maximum([*centre - radius_px - 2, *centre + radius_px + 3], 0)
    box = np.s_[int(top) : int(bottom), int(left) : int(right)]
    radius = np.hypot(_COLUMNS[box] - centre[0], _ROWS[box] - centre[1]) / radius_px
    image[box] *= np.interp(radius, [0, 0.3, 0.6, 0.92, 1.05], [1.3, 1.05, 0.8, 0.35, 1])


def draw_overlay(pixels, time_s, zoom):
    image = Image.fromarray(pixels)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(15)
    draw.text((8, 5), f"{time_s:.1f} s", 255, font)
    draw.text((8, 24), "1500 °C", 255, font)
    draw.rectangle((388 - round(200 * zoom / PIXEL_SIZE_UM), 306, 387, 309), 255)
    draw.text((388, 286), "200 um", 255, font, anchor="ra")
    return np.array(image)
