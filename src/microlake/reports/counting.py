"""The page on which a person names the phase at each point. It holds no prediction."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from microlake.arrays import Floats, GreyImage
from microlake.keys import compute_key
from microlake.reports.thumbnails import convert_to_uint8

# The weights of red and blue in a grey value.
_LUMA = (0.299, 0.114)


def render_count_page(
    study: str,
    table: pl.DataFrame,
    image_paths: Mapping[str, str],
    phases: Sequence[str],
    no_phase_answer: str,
) -> str:
    """`table` is points.csv, and `image_paths` maps its `image` to paths relative to the page."""
    loader = PackageLoader("microlake.reports")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    data = {
        "columns": table.columns,
        "rows": table.rows(),
        "imagePaths": dict(image_paths),
        "storageKey": f"microlake-points-{compute_key(table.rows())}",
    }
    template = environment.get_template("count.html")
    return template.render(study=study, phases=phases, no_phase_answer=no_phase_answer, data=data)


def restore_colour(image: GreyImage, chroma: Floats | None) -> NDArray[np.uint8]:
    """Return `image` as uint8: grey, or approximate RGB if it has `chroma` (rows, columns, 2)."""
    grey = convert_to_uint8(image)
    if chroma is None:
        return grey
    offsets = 3 * chroma * grey[..., None]
    green = grey - offsets @ np.array(_LUMA, np.float32)
    rgb = np.dstack([green + offsets[..., 0], green, green + offsets[..., 1]])
    return np.asarray(rgb.round().clip(0, 255), np.uint8)
