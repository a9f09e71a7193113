"""Read the pixel size, frame times and data bar from TIFF tags. Print resolution is ignored."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile

from microlake.formats.media.base import Calibration, Timeline
from microlake.formats.media.timestamps import build_frame_times, parse_datetime, read_exif_time
from microlake.formats.units import SECONDS_PER_UNIT

_UM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "\\u00b5m", "\\u03bcm", "micron", "micrometer"), 1.0),
    **dict.fromkeys(("microns", "micrometre", "micrometers", "micrometres"), 1.0),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-3),
    **dict.fromkeys(("å", "\\u00c5", "\\u212b", "angstrom"), 1e-4),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1e3),
    **dict.fromkeys(("m", "meter", "metre"), 1e6),
    "pm": 1e-6,
    "cm": 1e4,
}
_SECONDS_PER_UNIT = SECONDS_PER_UNIT | dict.fromkeys(("µs", "us", "\\u00b5s", "usec"), 1e-6)
_PRINT_DPI = (72, 96, 100, 120, 144, 150, 200, 300, 600)
_TESCAN_TAG = 50431
# Raised for a missing or corrupt tag. The pixels remain usable, without calibration.
_TAG_ERRORS = (LookupError, ValueError, TypeError, ArithmeticError, ElementTree.ParseError)


def read_calibration(tiff: TiffFile) -> Calibration | None:
    """Return the first valid calibration. ImageJ's takes precedence, because a user sets it."""
    readers = (_read_imagej_scale, _read_ome_scale, _read_fei_scale, _read_tescan_scale)
    for scale in _try_readers(tiff, *readers, _read_zeiss_scale):
        if 0 < scale.pixel_width_um < math.inf and 0 < scale.pixel_height_um < math.inf:
            return scale
    return None


def read_frame_times(tiff: TiffFile, frame_count: int) -> Timeline | None:
    """Return the frame times from the tags. ImageJ's `fps` is a playback rate, and is ignored."""
    with suppress(*_TAG_ERRORS):
        planes = get_ome_pixels(tiff).findall("{*}Plane[@TheC='0'][@DeltaT]")
        time_by_frame = {int(plane.attrib["TheT"]): _get_delta_time(plane) for plane in planes}
        timestamps_s = [time_by_frame.get(frame, math.nan) for frame in range(frame_count)]
        if times := build_frame_times(np.array(timestamps_s)):
            return times
    for interval_s in _try_readers(tiff, _read_ome_interval, _read_imagej_interval):
        if 0 < interval_s < math.inf:
            return Timeline([frame * interval_s for frame in range(frame_count)], "tags")
    return None


def read_acquisition_time(tiff: TiffFile) -> float | None:
    """Return the time of a single image, in seconds from an origin common to its series."""
    readers = (_read_ome_time, _read_micro_manager_time, _read_fei_time, _read_tiff_time)
    return next(filter(math.isfinite, _try_readers(tiff, *readers)), None)


def get_ome_pixels(tiff: TiffFile) -> ElementTree.Element:
    """Return the Pixels element of the first image in the OME-XML."""
    return ElementTree.fromstring(tiff.ome_metadata or "").findall(".//{*}Pixels")[0]


def _try_readers[T](tiff: TiffFile, *readers: Callable[[TiffFile], T | None]) -> Iterator[T]:
    for read_value in readers:
        with suppress(*_TAG_ERRORS):
            if (value := read_value(tiff)) is not None:
                yield value


def _read_ome_time(tiff: TiffFile) -> float | None:
    root = ElementTree.fromstring(tiff.ome_metadata or "")
    planes, date = root.findall(".//{*}Plane[@DeltaT]"), root.findtext(".//{*}AcquisitionDate")
    # An XML common to all files of a series lists every plane, but not which one this file is.
    if len(planes) > 1 or not (planes or date):
        return None
    return sum(map(_get_delta_time, planes)) + (parse_datetime(date) if date else 0.0)


def _read_micro_manager_time(tiff: TiffFile) -> float:
    return float(tiff.pages.first.tags["MicroManagerMetadata"].value["ElapsedTime-ms"]) / 1000


def _read_fei_time(tiff: TiffFile) -> float:
    user = (tiff.fei_metadata or {})["User"]
    return parse_datetime(f"{user['Date']} {user['Time']}", "%m/%d/%Y %I:%M:%S %p")


def _read_tiff_time(tiff: TiffFile) -> float | None:
    tags = tiff.pages.first.tags
    return read_exif_time({"DateTime": tags.valueof("DateTime"), **tags.valueof("ExifTag", {})})


def _read_imagej_scale(tiff: TiffFile) -> Calibration | None:
    metadata, tags = tiff.imagej_metadata or {}, tiff.pages.first.tags
    x_unit, y_unit = (str(metadata.get(key, metadata["unit"])).lower() for key in ("unit", "yunit"))
    (x_pixels, x_length), (y_pixels, y_length) = (tags[f"{axis}Resolution"].value for axis in "XY")
    width_um = x_length / x_pixels * _UM_PER_UNIT[x_unit]
    # ImageJ keeps the print resolution of a file that it opened, in inches or centimetres.
    if x_unit == "cm" and _is_print_resolution(width_um):
        return None
    return Calibration(width_um, y_length / y_pixels * _UM_PER_UNIT[y_unit])


def _read_ome_scale(tiff: TiffFile) -> Calibration | None:
    pixels = get_ome_pixels(tiff).attrib
    size_um = {
        key: float(pixels[key]) * _UM_PER_UNIT[pixels.get(f"{key}Unit", "µm").lower()]
        for key in pixels.keys() & {"PhysicalSizeX", "PhysicalSizeY"}
    }
    width_um = size_um["PhysicalSizeX"]
    height_um = size_um.get("PhysicalSizeY", width_um)
    # Converters express the print resolution of an uncalibrated image in micrometres.
    return None if _is_print_resolution(width_um) else Calibration(width_um, height_um)


def _is_print_resolution(pixel_size_um: float) -> bool:
    return any(math.isclose(25400 / pixel_size_um, dpi, rel_tol=1e-3) for dpi in _PRINT_DPI)


def _read_fei_scale(tiff: TiffFile) -> Calibration | None:
    metadata, page = tiff.fei_metadata or {}, tiff.pages.first
    if metadata["Image"]["ResolutionX"] != page.imagewidth:  # Resized since the tags were written.
        return None
    scan, bar_rows = metadata["Scan"], max(0, page.imagelength - metadata["Image"]["ResolutionY"])
    return Calibration(scan["PixelWidth"] * 1e6, scan["PixelHeight"] * 1e6, bar_rows)


def _read_tescan_scale(tiff: TiffFile) -> Calibration:
    header = bytes(tiff.pages.first.tags[_TESCAN_TAG].value)
    values = dict(re.findall(rb"(PixelSize[XY]|ImageStripSize)=([-+.\deE]+)", header))
    width_um, height_um = (float(values[key]) * 1e6 for key in (b"PixelSizeX", b"PixelSizeY"))
    return Calibration(width_um, height_um, int(values.get(b"ImageStripSize", 0)))


def _read_zeiss_scale(tiff: TiffFile) -> Calibration:
    # The fourth unnamed value is the pixel size in metres at an image width of 1024 pixels.
    size_um = (tiff.sem_metadata or {})[""][3] * 1e6 * 1024 / tiff.pages.first.imagewidth
    return Calibration(size_um, size_um)


def _get_delta_time(plane: ElementTree.Element) -> float:
    return float(plane.attrib["DeltaT"]) * _SECONDS_PER_UNIT[plane.get("DeltaTUnit", "s")]


def _read_ome_interval(tiff: TiffFile) -> float:
    pixels = get_ome_pixels(tiff).attrib
    return float(pixels["TimeIncrement"]) * _SECONDS_PER_UNIT[pixels.get("TimeIncrementUnit", "s")]


def _read_imagej_interval(tiff: TiffFile) -> float:
    metadata = tiff.imagej_metadata or {}
    return float(metadata["finterval"]) * _SECONDS_PER_UNIT[str(metadata.get("tunit", "s")).lower()]
