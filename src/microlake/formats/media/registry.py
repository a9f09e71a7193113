"""The supported file formats. To add one, write its reader and list it here.

Readers are imported on first use, so that listing a study loads no heavy library.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from microlake.errors import BadFileError
from microlake.formats.media.base import ImageHeader, Media
from microlake.formats.media.tiff_probe import may_be_stack


@dataclass(frozen=True)
class Format[T]:
    reader: str  # "module:callable" in this package. It takes a path and a name, and returns a T.
    suffixes: str  # Separated by spaces.
    signatures: tuple[bytes, ...] = ()  # The first bytes, which select an image reader.
    stack_probe: Callable[[Path], bool] | None = None  # A fast test that a file may be a stack.

    def read_file(self, path: Path, name: str) -> T:
        result: T = resolve_name(f"{__package__}.{self.reader}")(path, name)
        return result


_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PILLOW_SUFFIXES = ".png .jpg .jpeg .jpe .jfif .bmp .dib .gif .webp .pgm .ppm .pbm .pnm .jp2"
_FFMPEG_SUFFIXES = (
    ".avi .mp4 .m4v .mov .qt .mkv .webm .wmv .asf .mpg .mpeg .mpe .m1v .m2v .vob .ts .mts .m2ts "
    ".m2t .mod .flv .f4v .ogv .3gp .3g2 .mxf .dv .nut .y4m .ivf .mj2 .mjpg .mjpeg .h264 .264 .h265 "
    ".265 .hevc .divx .rm .rmvb .cine .ser .apng"
)
IMAGE_FORMATS: list[Format[ImageHeader]] = [
    Format("pillow:read_header", _PILLOW_SUFFIXES),  # The default, if no signature matches.
    Format("tiff:read_header", ".tif .tiff .btf .tf8", _TIFF_SIGNATURES, may_be_stack),
]
VIDEO_FORMATS: list[Format[Media]] = [Format("video:VideoFile", _FFMPEG_SUFFIXES)]
# Microscope and camera formats that are rejected with a remedy, because skipping would hide them.
UNSUPPORTED_SUFFIXES = (
    ".czi .zvi .lsm .nd2 .lif .lof .oib .oif .oir .vsi .dm3 .dm4 .dm5 .emd .emi .mrc .stk .ims "
    ".ics .dcm .svs .ndpi .vk4 .vk6 .bcf .hspy .nii .nrrd .txm .seq .heic .heif .cr2 .cr3 .nef "
    ".arw .dng .psd"
)


def open_media(paths: Sequence[Path], name: str) -> Media:
    """Open one file, or the frames of a sequence. The suffix of `name` counts, not of `paths`."""
    from microlake.formats.media.images import ImageSequence, ImageStack

    if len(paths) != 1:
        return ImageSequence(paths, name, read_image_header)
    if video_format := _find_format(VIDEO_FORMATS, name):
        return video_format.read_file(paths[0], name)
    if _has_suffix(name, UNSUPPORTED_SUFFIXES) and not _find_format(IMAGE_FORMATS, name):
        raise BadFileError(
            f"{name} is in a format that microlake does not read. Export it as TIFF or OME-TIFF "
            "from the instrument's software, or with Bio-Formats in Fiji."
        )
    return ImageStack(read_image_header(paths[0], name), name)


def read_image_header(path: Path, name: str) -> ImageHeader:
    """Read the header of a still or stack. The content selects the reader, not the suffix."""
    with path.open("rb") as file:
        prefix = file.read(64)
    matches = (entry for entry in IMAGE_FORMATS if prefix.startswith(entry.signatures))
    return next(matches, IMAGE_FORMATS[0]).read_file(path, name)


def is_video_or_stack(path: Path, name: str) -> bool:
    if (entry := _find_format(IMAGE_FORMATS, name)) and entry.stack_probe:
        with suppress(BadFileError, OSError):  # Ingestion rejects the file and gives the reason.
            return entry.stack_probe(path) and entry.read_file(path, name).declared_frame_count > 1
    return _find_format(VIDEO_FORMATS, name) is not None


def _find_format[T](formats: list[Format[T]], name: str) -> Format[T] | None:
    return next((entry for entry in formats if _has_suffix(name, entry.suffixes)), None)


def _has_suffix(name: str, suffixes: str) -> bool:
    return name.lower().endswith(tuple(suffixes.split()))
