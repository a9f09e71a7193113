"""Compare a field's colours with those of the training fields. See `Crop.chroma`."""

from collections.abc import Sequence

import numpy as np

from microlake.arrays import Floats, Mask
from microlake.microstructure.checks.cells import subsample_rows
from microlake.microstructure.image_ops import resize_plane

_MAX_FIELD_COLOURS, _MAX_PALETTE_COLOURS = 400, 800
# A colour camera gives a grey specimen a cast and some noise, whose range is below this.
_MIN_COLOUR_RANGE = 0.04
_MAX_COLOUR_DISTANCE = 0.06
_MAX_OUTLIER_FRACTION = 0.1


def sample_colours(chroma: Floats | None, mask: Mask) -> Floats:
    """Return (count, 2): the mean `chroma` of evenly spaced cells in `mask`, or 0 without any."""
    if chroma is None:
        return np.zeros((1, 2), np.float32)
    return subsample_rows(resize_plane(chroma, mask.shape)[mask], _MAX_FIELD_COLOURS)


def fit_palette(samples: Sequence[Floats]) -> Floats:
    max_count = max(1, _MAX_PALETTE_COLOURS // len(samples))
    return np.vstack([subsample_rows(colours, max_count) for colours in samples])


def has_real_colour(colours: Floats) -> bool:
    """Return True if `colours` differ by more than a uniform cast and noise."""
    low, high = np.quantile(colours, [0.02, 0.98], axis=0)
    return bool(np.linalg.norm(high - low) > _MIN_COLOUR_RANGE)


def check_colours(chroma: Floats | None, mask: Mask, palette: Floats) -> str | None:
    """Return a flag if the cells of `chroma` in `mask` are unlike the training `palette`."""
    colours, is_model_tinted = sample_colours(chroma, mask), has_real_colour(palette)
    if chroma is None and is_model_tinted:
        return (
            "The field is grey, but the training fields are in colour. Use the colour image, or "
            "measure grey fields in a study of their own."
        )
    if not is_model_tinted:
        palette = np.vstack([palette, np.zeros((1, 2), np.float32)])
    distances = np.hypot(*(colours.T[:, :, None] - palette.T[:, None])).min(axis=1)
    if (distances > _MAX_COLOUR_DISTANCE).mean() <= _MAX_OUTLIER_FRACTION:
        return None
    if is_model_tinted:
        return (
            "The field has colours that no training field has. Check the etch and the white "
            "balance, or label this field too."
        )
    return (
        "The field is in colour, but the training fields are grey. Check the etch and the white "
        "balance, or measure colour fields in a study of their own."
    )
