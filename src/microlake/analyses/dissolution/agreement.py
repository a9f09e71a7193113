"""The rows of gold.agreement: manual measurements beside held-out predictions."""

from typing import Any

import numpy as np
import polars as pl

from microlake.analyses.inputs import PublishInputs
from microlake.arrays import Floats
from microlake.jobs import PublishJob
from microlake_lake.tables import silver


def list_agreement_rows(
    part: PublishJob, inputs: PublishInputs, frames: pl.DataFrame
) -> list[dict[str, Any]]:
    """`frames` are the rows of one file in the table that `run_frames` builds."""
    predicted_px = _get_held_out_diameters(part, inputs, frames["model_diameter_px"].to_numpy())
    pixel_size_um = frames["pixel_size_um"].to_numpy()
    table, tabled_px = (
        inputs.read_rows(silver.MANUAL_DIAMETERS, part),
        np.full(frames.height, np.nan),
    )
    indices = table["frame"].to_numpy()
    tabled_px[indices] = table["diameter_px"].fill_null(
        table["diameter_um"] / pl.Series(pixel_size_um[indices])
    )
    labelled_px = frames["label_diameter_px"].to_numpy()
    return [
        {
            "frame": frames["frame"][index],
            "origin": origin,
            "manual_diameter_px": manual_px[index],
            "model_diameter_px": predicted_px[index],
            "manual_diameter_um": manual_px[index] * pixel_size_um[index],
            "model_diameter_um": predicted_px[index] * pixel_size_um[index],
            "relative_error": predicted_px[index] / manual_px[index] - 1,
        }
        for origin, manual_px in (("label", labelled_px), ("table", tabled_px))
        for index in np.flatnonzero((manual_px > 0) & ~np.isnan(predicted_px)).tolist()
    ]


def _get_held_out_diameters(part: PublishJob, inputs: PublishInputs, model_px: Floats) -> Floats:
    """Return 0 where no particle was found, and NaN where the model was trained on the frame."""
    held_out_px = inputs.card.held_out_px.get(part.info.source.sha256)
    if held_out_px is None:
        return np.nan_to_num(model_px)
    # The model was trained on this video, so only the frames that were held out count.
    predicted_px = np.full(len(model_px), np.nan)
    areas_px = np.array(list(held_out_px.values()))
    predicted_px[[int(frame) for frame in held_out_px]] = part.info.compute_diameter_px(areas_px)
    return predicted_px
