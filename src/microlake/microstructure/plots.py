"""Evaluation images, as RGB arrays."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from microlake.arrays import UNLABELLED, GreyImage, Integers, PhaseMap, scale_to_unit_range
from microlake.colours import PALETTE, parse_rgb
from microlake.microstructure.image_ops import resize_labels, resize_plane, scale_shape

_COLOURS = np.array([parse_rgb(colour) for colour in PALETTE])
_MAX_PANEL_PX = 640


def convert_to_rgb(image: GreyImage) -> NDArray[np.uint8]:
    """Stretch `image` to 0..255 and repeat it in three channels."""
    image = scale_to_unit_range(image)
    return np.dstack([cv2.normalize(image, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)] * 3)


def draw_comparison(image: GreyImage, mask: PhaseMap, predicted: PhaseMap) -> NDArray[np.uint8]:
    """Draw three panels: `image`, `image` tinted by `mask`, and `image` tinted by `predicted`."""
    shape = scale_shape(image.shape, min(1, _MAX_PANEL_PX / max(image.shape)))
    background = convert_to_rgb(resize_plane(scale_to_unit_range(image), shape))
    panels = [background]
    for phase_map in (resize_labels(mask, shape), resize_labels(predicted, shape)):
        tinted = (0.6 * background + 0.4 * _COLOURS[phase_map % len(_COLOURS)]).astype(np.uint8)
        panels.append(np.where((phase_map == UNLABELLED)[..., None], background, tinted))
    return np.hstack([np.pad(x, ((0, 0), (2, 2), (0, 0)), constant_values=255) for x in panels])


def plot_confusion_matrix(matrix: Integers, phases: Sequence[str], title: str) -> NDArray[np.uint8]:
    """Plot `matrix` (true, predicted), with each row normalised to 100%."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    side_inches = 2.6 + 0.8 * len(phases)
    canvas = FigureCanvasAgg(Figure(figsize=(side_inches, side_inches), layout="constrained"))
    axes = canvas.figure.subplots()
    rates = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axes.imshow(rates, cmap="Blues", vmin=0, vmax=1)
    for (row, column), rate in np.ndenumerate(rates):
        text, colour = f"{rate:.1%}\n{matrix[row, column]:,}", "white" if rate > 0.5 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(phases)), phases, rotation=30, ha="right", parse_math=False)
    axes.set_yticks(range(len(phases)), phases, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="Labelled", title=title)
    canvas.draw()  # type: ignore[no-untyped-call]
    return np.array(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]
