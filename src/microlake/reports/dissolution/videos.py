"""The section on each video: fits, residuals, sampled frames and remarks."""

from itertools import groupby

import numpy as np
import polars as pl

from microlake.kinetics.laws import LAWS
from microlake.kinetics.pooling import PRIMARY_LAW, annotate_runs
from microlake.reports.blocks import STATUS_COLUMN, Block, Column, Heading, Text, Video, build_table
from microlake.reports.content import ReportContent
from microlake.reports.dissolution.fits import DURATION, RATES, format_celsius, format_law
from microlake.reports.dissolution.runs import Run, plot_run
from microlake.reports.formatting import (
    PIXEL_SIZE_ORIGINS,
    format_count,
    format_interval,
    format_list,
    format_number,
    remove_flags,
)
from microlake.reports.images import AnnotatedImage
from microlake.reports.tables import Row, get_status, group_rows
from microlake.reports.thumbnails import Thumbnail, build_thumbnail, compute_crop_boxes

_MAX_VIDEOS = 30
_CLOCK_DESCRIPTIONS = {
    "frame_interval_s": "the given frame_interval_s",
    "furnace_log": "the furnace log",
    "ocr": "the clock in the image",
    "timestamps": "the file's time stamps, which may be only a playback rate",
    "tags": "the file's tags",
}


def choose_videos(results: pl.DataFrame) -> list[str]:
    """Return up to `_MAX_VIDEOS` sources of `results` to show, flagged ones first."""
    ranked = results.sort("exclude", ~pl.col("flagged"), "series", "temperature_c", "source")
    return ranked["source"].head(_MAX_VIDEOS).to_list()


def build_video_blocks(content: ReportContent, fits: pl.DataFrame) -> list[Block]:
    results = annotate_runs(content.tables["results"])
    results = results.sort("series", "group_temperature_c", "source")
    is_shown = pl.col("source").is_in(choose_videos(results))
    curves = content.tables["dissolution_curves"].filter(is_shown).sort("frame")
    curves_by_source = group_rows(curves, "source")
    fits = fits.sort(pl.col("law").cast(pl.Enum(list(LAWS))))
    runs = {
        source: Run(result, curves_by_source[source], fits.filter(source=source).to_dicts())
        for result in results.to_dicts()
        if (source := result["source"]) in curves_by_source
    }
    thumbnails = {
        source: _build_thumbnails(runs[source], list(images))
        for source, images in groupby(content.images, lambda image: image.source)
        if source in runs
    }
    text = f"{_MAX_VIDEOS} of {len(results):,} videos are shown, flagged ones first."
    blocks: list[Block] = [Text(text)] if len(results) > _MAX_VIDEOS else []
    for source, run in runs.items():
        heading, flags = _build_heading(run.result), run.result["flags"]
        figures, remarks = plot_run(run), _list_remarks(run)
        blocks.append(Video(heading, figures, thumbnails.get(source, []), remarks, flags))
        if any(fit["frames_used"] for fit in run.fits):
            blocks.append(_build_law_table(run.fits))
    return blocks


def _build_heading(result: Row) -> Heading:
    details = [result["series"], format_celsius(result["temperature_c"], ""), get_status(result)]
    return Heading(result["source"], " · ".join(filter(None, details)))


def _build_thumbnails(run: Run, images: list[AnnotatedImage]) -> list[Thumbnail]:
    sampled = run.curve.filter(pl.col("frame").is_in([image.frame for image in images]))
    rows = {row["frame"]: row for row in sampled.to_dicts()}
    thumbnails = []
    for image, box in zip(images, compute_crop_boxes(images), strict=True):
        row, title = rows[image.frame], f"Frame {image.frame}"
        if run.is_timed:
            title += f", {format_number(row['time_s'])} s"
        if run.result["parts"]:
            title += f" ({row['file']}, frame {row['file_frame']})"
        diameter, status = row["diameter_um"] or row["diameter_px"], row["status"]
        caption = f"{format_number(diameter)} {run.unit}, {status}" if diameter else status
        if image.alternative_outlines:
            caption += ". Solid orange: the chosen path. Dashed blue: the alternative."
        result = run.result | {"pixel_size_um": row["pixel_size_um"]}
        thumbnails.append(build_thumbnail(image, result, title, caption, box))
    return thumbnails


def _list_remarks(run: Run) -> list[str]:
    result, dissolved = run.result, run.curve.filter(status="dissolved")["frame"]
    fit = next((fit for fit in run.fits if fit["law"] == PRIMARY_LAW), None)
    remarks = [
        result["copy_of"] and f"A copy of {result['copy_of']}, so it is no second run.",
        _describe_parts(run),
        _describe_clock(run),
        _describe_pixel_size(run),
        f"Dissolved from frame {dissolved[0]}." if len(dissolved) else "Not seen to dissolve.",
        _describe_fit_start(run, fit) if fit else "",
        fit["note"] if fit and not fit["frames_used"] else "",
        *(_describe_unfitted_frames(run.curve, status) for status in ("uncertain", "missing")),
        remove_flags(result["notes"], result["flags"]),
    ]
    return list(filter(None, remarks))


def _describe_parts(run: Run) -> str:
    starts = run.curve.filter(file_frame=0).select("file", "frame").iter_rows()
    names = [f"{file} (from frame {frame})" for file, frame in starts]
    return f"Joined from {format_list(names, 8)}." if run.result["parts"] else ""


def _describe_clock(run: Run) -> str:
    frames = format_count(len(run.curve), "frame")
    if not run.is_timed:
        return f"{frames}, without a time base."
    clock = _CLOCK_DESCRIPTIONS[run.result["clock"]]
    return f"{frames} over {format_number(run.result['duration_s'])} s, by {clock}."


def _describe_pixel_size(run: Run) -> str:
    """Return the pixel size of each zoom segment, or only its zoom if there is no pixel size."""
    segments = run.curve.filter(pl.col("zoom").diff().ne_missing(0)).to_dicts()
    values = [
        (f"{row['pixel_size_um']:.4g} µm" if row["pixel_size_um"] else f"{row['zoom']:.3g}×")
        + f" from frame {row['frame']}" * (len(segments) > 1)
        for row in segments
    ]
    if origin := PIXEL_SIZE_ORIGINS[run.result["pixel_size_origin"]]:
        return f"Pixel size ({origin}): {format_list(values)}."
    return f"Zoom: {format_list(values)}." if len(segments) > 1 else ""


def _describe_fit_start(run: Run, fit: Row) -> str:
    if fit["start_s"] is None:
        return ""
    if not fit["start_detected"]:
        origin = "the given start_s"
    elif fit["start_s"] > run.get_points("measured", "manual", is_fitted=True)[0][0]:
        origin = "the detected onset of shrinking"
    else:
        origin = "the first usable frame: no plateau was detected"
    k_text = f" k = {fit['k']:.3g}." if fit["k"] else ""
    return f"Fits count from {format_number(fit['start_s'])} s, {origin}.{k_text}"


def _describe_unfitted_frames(curve: pl.DataFrame, status: str) -> str:
    frames = curve.filter(status=status)["frame"].to_numpy()
    if not len(frames):
        return ""
    spans = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
    names = [f"{span[0]}–{span[-1]}" if len(span) > 1 else f"{span[0]}" for span in spans]
    return f"{format_count(len(frames), f'{status} frame')}, not fitted: {format_list(names, 8)}."


def _format_rate(fit: Row) -> str:
    if (rate := next((rate for rate in RATES if fit[rate.column]), None)) is None:
        return ""
    text = f"{format_interval(*rate.get_interval(fit))} {rate.unit or fit['rate_constant_unit']}"
    return f"{rate.symbol} = {text}" if rate.symbol else text


def _format_residual(fit: Row) -> str:
    return f"{fit['rms_residual_percent']:.2f}%" if fit["frames_used"] else ""


def _build_law_table(fits: list[Row]) -> Block:
    notes = {fit["note"] for fit in fits}
    common_note = notes.pop() if len(notes) == 1 else None
    columns = [
        Column("Law", lambda fit: format_law(fit["law"]) + " (best fit)" * fit["best_fit"], "text"),
        STATUS_COLUMN,
        DURATION.build_column(),
        Column("Diffusivity or rate constant", _format_rate),
        Column("RMS residual", _format_residual),
        Column("Note", lambda fit: None if common_note else fit["note"], "text"),
    ]
    return build_table(columns, fits, "dissolution_kinetics.csv", common_note or "")
