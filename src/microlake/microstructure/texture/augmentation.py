"""Data augmentation that simulates other cameras, illumination and operators."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Floats
from microlake.microstructure.image_ops import blur_plane


def apply_symmetry[T: np.generic](array: NDArray[T], index: int) -> NDArray[T]:
    """Apply symmetry `index` (0 to 7) of a square to `array`. Index 0 is the identity."""
    # Rotations come first, since they matter most to orientation-dependent features.
    rotated = np.rot90(array, index)
    return np.ascontiguousarray(rotated[::-1] if _is_mirrored(index) else rotated)


def invert_symmetry[T: np.generic](array: NDArray[T], index: int) -> NDArray[T]:
    return np.ascontiguousarray(np.rot90(array[::-1] if _is_mirrored(index) else array, -index))


def _is_mirrored(index: int) -> bool:
    return bool((index + index // 4) % 2)


@dataclass(frozen=True)
class Augmentation:
    gamma: float = 1
    # The fraction of the pixels that saturate. Normalisation removes any other effect of gain.
    saturation: float = 0
    defocus_px: float = 0
    jpeg_quality: int | None = None

    def __call__(self, image: Floats) -> Floats:
        """Return the augmented copy of `image`, which is in 0..1."""
        image = image.clip(0, 1) ** self.gamma
        if self.defocus_px:
            image = blur_plane(image, self.defocus_px)
        if self.saturation:
            white_level = float(np.quantile(image[::3, ::3], 1 - self.saturation))
            # The lower bound preserves the few bright pixels of a nearly black image.
            image = (image / max(white_level, 0.5 * float(image.max()), 1e-6)).clip(0, 1)
        if self.jpeg_quality:
            levels = np.round(255 * image / max(float(image.max()), 1e-6)).astype(np.uint8)
            _, encoded = cv2.imencode(".jpg", levels, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
            image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE), np.float32) / 255
        return image


# View i of a field has augmentation i and symmetry i. The first is the field itself.
AUGMENTATIONS = (
    Augmentation(),
    Augmentation(gamma=1.25, saturation=0.05),
    Augmentation(gamma=0.8, jpeg_quality=80),
    Augmentation(defocus_px=0.6),
    Augmentation(gamma=0.8, saturation=0.1),
    Augmentation(gamma=1.25, jpeg_quality=70),
    Augmentation(gamma=1.1, defocus_px=0.5),
    Augmentation(gamma=0.9, saturation=0.02),
)
