"""Read and write ImageJ ROIs and ROI sets."""

import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from microlake.arrays import Floats
from microlake.errors import BadFileError
from microlake.formats.labels import annotations
from microlake.formats.labels.annotations import Annotation, Shape
from microlake.formats.limits import MAX_FRAMES, MAX_LABEL_BYTES, get_uncompressed_size
from microlake.formats.suffixes import get_suffix, is_hidden_or_system_file

_ZERO_AREA_TYPES = (ROI_TYPE.LINE, ROI_TYPE.ANGLE, ROI_TYPE.NOROI)
_OVERLAY_SUBTYPES = (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.ARROW, ROI_SUBTYPE.IMAGE)
# The ROI Manager names a ROI on a stack <slice>-<y>-<x>, and appends -<n> to a duplicate.
_MANAGER_NAME = re.compile(r"(\d{4,})-\d{4,}-\d{4,}(-\d+)*")


def read_rois(path: Path, name: str) -> list[Annotation]:
    """Return one annotation per frame that has ROIs."""
    shapes_by_frame: dict[int | None, list[Shape]] = defaultdict(list)
    for entry_name, data in _read_entries(path, name):
        roi = ImagejRoi.frombytes(data)
        roi.name = roi.name or Path(entry_name).stem
        for frame, shape in _convert_roi(roi, name):
            shapes_by_frame[frame].append(shape)
    if not shapes_by_frame:
        raise BadFileError(f"{name} contains no ImageJ outlines. Save them from the ROI Manager.")
    return [Annotation(shapes, frame=frame) for frame, shapes in shapes_by_frame.items()]


def write_rois(path: Path, outlines: Iterable[tuple[int | None, Floats]]) -> None:
    """Write (frame, polygon) pairs as a ROI set. Polygons are (n, 2) subpixel ImageJ x and y."""
    counts: Counter[int | None] = Counter()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for frame, points in outlines:
            counts[frame] += 1
            prefix = "" if frame is None else f"frame-{frame:06d}-"
            name = f"{prefix}particle-{counts[frame]}"
            roi = ImagejRoi.frompoints(np.asarray(points, float), name=name, position=frame)
            roi.roitype = ROI_TYPE.POLYGON
            # ZipInfo has a fixed date, so that the same outlines give the same bytes.
            archive.writestr(zipfile.ZipInfo(f"{name}.roi"), roi.tobytes(), zipfile.ZIP_DEFLATED)


def _read_entries(path: Path, name: str) -> list[tuple[str, bytes]]:
    """Return the file name and the content of each ROI in the .roi or .zip file `path`."""
    if get_suffix(name) == ".roi":
        return [(name, path.read_bytes())]
    with zipfile.ZipFile(path) as archive:
        if get_uncompressed_size(archive) > MAX_LABEL_BYTES or len(archive.infolist()) > MAX_FRAMES:
            raise BadFileError(
                f"{name} exceeds the limit of {MAX_LABEL_BYTES:,} uncompressed bytes or "
                f"{MAX_FRAMES:,} entries. Keep only the ROIs in it."
            )
        return [
            (entry.filename, archive.read(entry))
            for entry in archive.infolist()
            if get_suffix(entry.filename) == ".roi"
            and not any(map(is_hidden_or_system_file, entry.filename.split("/")))
        ]


def _convert_roi(roi: ImagejRoi, file: str) -> Iterator[tuple[int | None, Shape]]:
    """Yield the shapes of `roi` with their frames. A multi-point ROI has a position per point."""

    def raise_no_area_error(*_: object) -> NoReturn:
        raise BadFileError(
            f"In {file}, the ROI `{roi.name}` is a {roi.roitype.name.lower()}, which has no area. "
            "Delete it, or draw an outline."
        )

    if roi.roitype == ROI_TYPE.POINT:
        # Unlike a polygon's vertex, a point with integer coordinates is at its pixel's centre.
        points = np.asarray(roi.coordinates(), float) + 0.5
        positions = [0] * len(points) if roi.counter_positions is None else roi.counter_positions
        for point, position in zip(points, map(int, positions), strict=True):
            frame = position - 1 if position else _get_frame(roi)
            yield frame, Shape(roi.name, raise_no_area_error, points=point[None])
    elif roi.subtype not in _OVERLAY_SUBTYPES:
        if roi.roitype in _ZERO_AREA_TYPES:
            raise_no_area_error()
        yield _get_frame(roi), annotations.make_polygon_shape(roi.name, _extract_outlines(roi))


def _get_frame(roi: ImagejRoi) -> int | None:
    """ImageJ counts positions from 1. A stack's frames may be its slices or its time points."""
    position = max(roi.t_position, roi.z_position) or roi.position
    if not position and (match := _MANAGER_NAME.fullmatch(roi.name)):
        position = int(match[1])
    return position - 1 if position > 0 else None


def _extract_outlines(roi: ImagejRoi) -> list[Floats]:
    if roi.composite or roi.roitype not in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        outlines = [np.asarray(points, float) for points in roi.coordinates(multi=True)]
        is_spline = roi.options & ROI_OPTIONS.SPLINE_FIT
        return list(map(_interpolate_spline, outlines)) if is_spline else outlines
    left, top, right, bottom = map(float, (roi.left, roi.top, roi.right, roi.bottom))
    if roi.subpixelrect:
        left, top, right, bottom = roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd
    if roi.roitype == ROI_TYPE.OVAL:
        return [annotations.make_ellipse(left, top, right, bottom)]
    return [annotations.make_rectangle(left, top, right, bottom)]


def _interpolate_spline(knots: Floats) -> Floats:
    """ImageJ saves only the (n, 2) `knots` of a fitted spline, whose polygon would be too small."""
    from scipy.interpolate import CubicSpline

    knots = knots[np.any(knots != np.roll(knots, 1, axis=0), axis=1)]
    closed_knots = np.vstack([knots, knots[:1]])
    parameters = np.r_[0, np.cumsum(np.sqrt(np.hypot(*np.diff(closed_knots, axis=0).T)))]
    spline = CubicSpline(parameters, closed_knots, bc_type="periodic")
    return np.asarray(spline(np.linspace(0, parameters[-1], 20 * len(knots))))
