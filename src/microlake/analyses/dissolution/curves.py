"""The gold rows of one run: its curve, its kinetics and its agreement with manual work."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from microlake.analyses.base import GoldRows
from microlake.analyses.dissolution.agreement import list_agreement_rows
from microlake.analyses.dissolution.run_frames import RunFrames, read_run_frames
from microlake.analyses.inputs import PublishInputs
from microlake.arrays import Floats, Mask
from microlake.jobs import PublishJob
from microlake.kinetics.alignment import find_crossing_time
from microlake.kinetics.checks import check_run, describe_temperature
from microlake.kinetics.continuity import is_continuous
from microlake.kinetics.fits import Fit, fit_laws
from microlake.kinetics.run_curve import RunCurve
from microlake.particles.curves import Curve, classify_frames
from microlake_configs.samples import Sample
from microlake_lake.declaration import Table
from microlake_lake.tables import gold, kinetics

_TIME_COLUMNS = (
    "dissolution_time_s",
    "dissolution_time_low_s",
    "dissolution_time_high_s",
    "start_s",
)
_TEMPERATURE_TOLERANCE_K = 10.0


def publish_run(job: PublishJob, inputs: PublishInputs) -> GoldRows:
    sample, frames = job.info.sample, read_run_frames(job, inputs)
    calibration = frames.calibration
    run, smooth_px = _build_run_curve(frames, sample.end_s, bool(job.info.is_complete))
    # Of the first zoom segment, as are the diameters in `run`.
    pixel_size_um = _get_median(calibration.pixel_size_um * calibration.zoom)
    fits = _fit_laws(run, sample, pixel_size_um, is_timed=calibration.clock != "none")
    measured_c = _get_fit_temperature(run, fits)
    result_columns = {
        "clock": calibration.clock,
        "duration_s": float(calibration.time_s[-1] - calibration.time_s[0]),
        "temperature_c": measured_c if sample.temperature_c is None else sample.temperature_c,
    }
    tables: dict[Table, Any] = {
        gold.DISSOLUTION_CURVES: _build_curve_columns(frames, run, smooth_px, sample),
        kinetics.DISSOLUTION_KINETICS: [
            _build_fit_row(fit, pixel_size_um, result_columns | {"series": sample.series})
            for fit in fits
        ],
        gold.AGREEMENT: [
            row
            for part in job.files
            for row in list_agreement_rows(
                part, inputs, frames.table.filter(file=part.info.source.name)
            )
        ],
    }
    flags = [
        *calibration.flags,
        *_check_parts(job, frames, run),
        *_check_fits(run, fits),
        *_check_temperature(sample.temperature_c, measured_c),
    ]
    smooth_um = smooth_px * (pixel_size_um or np.nan)
    notes = [
        *calibration.notes,
        *describe_temperature(run, fits),
        *_describe_curve(calibration.time_s, smooth_um, inputs.study.settings.kinetics.align_um),
        *(_describe_numbering(job, frames) if flags and frames.boundaries else ()),
    ]
    result_columns |= {
        "pixel_size_um": pixel_size_um,
        "pixel_size_origin": calibration.pixel_size_origin,
    }
    fitted_files = set(frames.table["file"].filter(run.is_fitted))
    unfitted_files = set(frames.table["file"]) - fitted_files if fitted_files else set()
    return GoldRows(tables, notes, result_columns, flags, unfitted_files)


def _build_run_curve(
    frames: RunFrames, end_s: float | None, is_complete: bool
) -> tuple[RunCurve, Floats]:
    """Return the run and its smooth diameters, both in pixels of the first zoom segment."""
    table, calibration = frames.table, frames.calibration
    is_timed = calibration.clock != "none"
    time = calibration.time_s if is_timed else np.arange(table.height, dtype=float)
    model_px = table["model_diameter_px"].to_numpy() / calibration.zoom
    label_px = table["label_diameter_px"].to_numpy() / calibration.zoom
    is_manual = ~np.isnan(label_px)
    is_valid = ~frames.is_skipped & (is_manual | ~calibration.is_damaged)
    is_skipped = frames.is_skipped | (time > (end_s if end_s and is_timed else np.inf))
    is_in_window = is_valid & ~is_skipped
    confidence = table["confidence"].fill_null(0).to_numpy()
    series = (time, np.where(is_manual, label_px, model_px), confidence, is_manual)
    curve = _classify_window(series, is_valid, is_in_window, is_complete)
    is_usable = np.isin(curve.status, ("measured", "manual")) & (curve.diameter_px > 0)
    run = RunCurve(
        time=time,
        diameter_px=curve.diameter_px,
        status=curve.status,
        centre_x_px=table["centre_x_px"].to_numpy(),
        centre_y_px=table["centre_y_px"].to_numpy(),
        zoom=calibration.zoom,
        is_fitted=is_usable & is_in_window,
        model_diameter_px=model_px,
        label_diameter_px=label_px,
        temperature_c=calibration.temperature_c,
        is_skipped=is_skipped,
        clock=calibration.clock,
    )
    return run, curve.smooth_px


def _classify_window(
    series: tuple[Floats, Floats, Floats, Mask],
    is_valid: Mask,
    is_in_window: Mask,
    is_complete: bool,
) -> Curve:
    """Apply `classify_frames` so that no frame outside `is_in_window` affects a frame inside it.

    `series` are its array arguments. Only frames in the window get a smooth diameter,
    and invalid frames are never `measured`.
    """
    _, diameter_px, _, is_manual = series
    status = np.select([is_manual, np.isnan(diameter_px)], ["manual", "missing"], "uncertain")
    smooth_px = np.full(len(status), np.nan)
    if (is_valid & ~is_in_window).any():
        status[is_valid] = classify_frames(*_select_frames(series, is_valid), is_complete).status
    if is_in_window.any():
        curve = classify_frames(*_select_frames(series, is_in_window), is_complete)
        status[is_in_window], smooth_px[is_in_window] = curve.status, curve.smooth_px
    status[~is_valid & ~is_manual & np.logical_or.accumulate(status == "dissolved")] = "dissolved"
    is_dissolved = status == "dissolved"
    return Curve(
        status, np.where(is_dissolved, 0, diameter_px), np.where(is_dissolved, 0, smooth_px)
    )


def _select_frames(
    series: tuple[Floats, Floats, Floats, Mask], mask: Mask
) -> tuple[Floats, Floats, Floats, Mask]:
    time, diameter_px, confidence, is_manual = series
    return time[mask], diameter_px[mask], confidence[mask], is_manual[mask]


def _build_curve_columns(
    frames: RunFrames, run: RunCurve, smooth_px: Floats, sample: Sample
) -> dict[str, Any]:
    pixel_size_um = frames.calibration.pixel_size_um
    given_c = np.nan if sample.temperature_c is None else sample.temperature_c
    columns: dict[str, Any] = frames.table.drop("label_diameter_px").to_dict()
    return columns | {
        "temperature_c": np.where(np.isnan(run.temperature_c), given_c, run.temperature_c),
        "diameter_px": run.diameter_px * run.zoom,
        "diameter_um": run.diameter_px * run.zoom * pixel_size_um,
        "diameter_smooth_px": smooth_px * run.zoom,
        "diameter_smooth_um": smooth_px * run.zoom * pixel_size_um,
        "status": list(run.status),
        "fitted": run.is_fitted,
    }


def _fit_laws(
    run: RunCurve, sample: Sample, pixel_size_um: float | None, is_timed: bool
) -> list[Fit]:
    return fit_laws(
        run.time[run.is_fitted],
        run.diameter_px[run.is_fitted] * (pixel_size_um or 1),
        sample.kinetics,
        sample.start_s if is_timed else None,
        is_timed and pixel_size_um is not None,
    )


def _build_fit_row(
    fit: Fit, pixel_size_um: float | None, run_columns: Mapping[str, Any]
) -> dict[str, Any]:
    initial = fit.initial_diameter_um
    row = asdict(fit) | {
        **run_columns,
        "initial_diameter_px": initial and initial / (pixel_size_um or 1),
    }
    # A value in pixels or frames must not be stored in a column named for µm or seconds.
    if pixel_size_um is None:
        row |= {"initial_diameter_um": None, "rms_residual_um": None}
    return row | dict.fromkeys(_TIME_COLUMNS) if run_columns["clock"] == "none" else row


def _get_median(values: Floats) -> float | None:
    """Return the median of the known values, without the noise of floating-point products."""
    finite = values[np.isfinite(values)]
    return float(f"{np.median(finite):.14g}") if len(finite) else None


def _get_fit_temperature(run: RunCurve, fits: Sequence[Fit]) -> float | None:
    """Return the median measured temperature from the fit's start on, which omits a heat-up."""
    start = next((fit.start_s for fit in fits if fit.start_s is not None), -np.inf)
    median_c = _get_median(run.temperature_c[run.is_fitted & (run.time >= start)])
    return None if median_c is None else round(median_c, 1)


def _check_temperature(given_c: float | None, measured_c: float | None) -> Iterator[str]:
    if given_c is None or measured_c is None:
        return
    if abs(given_c - measured_c) > _TEMPERATURE_TOLERANCE_K:
        yield (
            f"temperature_c is {given_c:g}, but the measured temperature during the fit is "
            f"{measured_c:g} °C. Correct temperature_c, or remove it to use the measured one. If "
            "the measured one is wrong, set `furnace_log: none` or `use_overlay: no`."
        )


def _check_fits(run: RunCurve, fits: Sequence[Fit]) -> list[str]:
    if not (run.diameter_px > 0).any():
        return ["No particle was found. Mark it with a point on one frame, or outline it in a few."]
    return check_run(run, fits)


def _check_parts(job: PublishJob, frames: RunFrames, run: RunCurve) -> Iterator[str]:
    for file in job.rejected_files:
        yield f"Its part {file} was rejected. Replace that file, or remove it from the run."
    # Not only the fitted frames: `classify_frames` marks as uncertain one side of a large step.
    diameter_px = np.where(
        run.is_requested & ~frames.calibration.is_damaged, run.diameter_px, np.nan
    )
    for boundary in frames.boundaries:
        if not is_continuous(run.time, diameter_px, boundary.first_frame, boundary.is_gap_known):
            remedy = "" if boundary.is_gap_known else " or if the recording paused between them"
            yield (
                f"The diameter jumps between {boundary.previous_file} and {boundary.next_file}, "
                f"which have the same `run`. If they are separate experiments{remedy}, clear "
                "their `run`. If `run` is a repeat number, rename the column to `repeat`."
            )


def _describe_numbering(job: PublishJob, frames: RunFrames) -> Iterator[str]:
    """Flags cite the run's frame numbers, while a file's `skip_frames` count within that file."""
    starts = ", ".join(f"{part.next_file} at {part.first_frame}" for part in frames.boundaries)
    yield (
        f"Frame numbers count through the parts ({starts}). To use them in skip_frames, put it "
        f"under `{job.info.source.name}` in labels/overrides.yaml."
    )


def _describe_curve(time_s: Floats, smooth_um: Floats, align_um: float) -> Iterator[str]:
    if np.isnan(time_s).any():
        yield "It has no time base, so times are frame numbers. Give frame_interval_s."
    elif (smooth_um > 0).any() and find_crossing_time(time_s, smooth_um, align_um) is None:
        cause = "starts below" if smooth_um[smooth_um > 0][0] < align_um else "never falls to"
        yield f"The particle {cause} {align_um:g} µm, so it is not in the aligned means."
