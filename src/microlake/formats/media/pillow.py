"""The reader for PNG, JPEG, BMP, GIF, WebP, PPM and JPEG 2000."""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.WebPImagePlugin import WebPImageFile

from microlake.errors import BadFileError
from microlake.formats.limits import check_pixel_count, translate_parser_errors
from microlake.formats.media.base import RESAVE_REMEDY, ImageHeader, Plane, PlaneReader
from microlake.formats.media.timestamps import read_exif_time

_PLUGINS = (PngImageFile, BmpImageFile, GifImageFile, WebPImageFile, PpmImageFile, Jpeg2KImageFile)
_NATIVE_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
# The marker of a JPEG segment with a length. Group 1 matches a start of frame (ITU-T T.81, B.1).
_JPEG_MARKER = re.compile(rb"\xff(?:[\xc4\xcc\xda-\xef\xfe]|([\xc0-\xcf]))")


class _JpegFile(JpegImageFile):
    """Pillow's JPEG plugin checks its pixel limit while parsing, so let it parse a size of 1 x 1.

    `_open` and `_size` are Pillow's documented interface for plugins.
    """

    def _open(self) -> None:
        file, offset = self.fp, 0
        assert file is not None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as data:
            while (marker := _JPEG_MARKER.search(data, offset)) and not marker[1]:
                offset = marker.end() + struct.unpack_from(">H", data, marker.end())[0]
            size_offset = marker.end() + 3 if marker else len(data)
            height, width = struct.unpack_from(">HH", data, size_offset)
            struct.pack_into(">HH", data, size_offset, 1, 1)
            self.fp = data  # type: ignore[assignment]
            try:
                super()._open()
            finally:
                self.fp, self._size = file, (width, height)


def read_header(path: Path, name: str) -> ImageHeader:
    @contextmanager
    def open_reader() -> Iterator[PlaneReader]:
        with _open_image(path, name) as image:
            yield partial(_read_plane, image, path, name)

    with translate_parser_errors(name, RESAVE_REMEDY), _open_image(path, name) as image:
        width, height = image.size
        check_pixel_count(name, height, width)
        # Reading a PNG's orientation would decode it, and cameras write JPEG.
        is_jpeg = image.format == "JPEG"
        if is_jpeg and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8):
            width, height = height, width
        count = getattr(image, "n_frames", 1)
        exif = image.getexif() if "exif" in image.info else Image.Exif()
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    time_s = read_exif_time({ExifTags.TAGS.get(code, ""): value for code, value in tags.items()})
    return ImageHeader(
        height, width, count, count, open_reader, is_lossy=is_jpeg, acquisition_time_s=time_s
    )


def _open_image(path: Path, name: str) -> Image.Image:
    """Call the plugins directly: `Image.open` applies a global pixel limit below MAX_PIXELS."""
    with translate_parser_errors(name, RESAVE_REMEDY):
        try:
            for plugin in (*_PLUGINS, _JpegFile):
                with suppress(SyntaxError):  # The file has another format.
                    return plugin(path)
        except Image.DecompressionBombError as error:  # WebP and GIF check it too.
            detail = str(error).partition(",")[0]
            raise BadFileError(f"{name}: {detail}. Cut it into tiles or bin it.") from error
        raise ValueError("it is empty, damaged or not an image")


def _read_plane(image: Image.Image, path: Path, name: str, index: int) -> Plane:
    with translate_parser_errors(name, RESAVE_REMEDY):
        image.seek(index)
        if isinstance(image, PngImageFile) and any(";16" in str(tile.args) for tile in image.tile):
            import imagecodecs  # Pillow would truncate 16-bit colour to 8 bits.

            return Plane(imagecodecs.png_decode(path.read_bytes()))
        if image.format == "JPEG":
            image = ImageOps.exif_transpose(image)
        if image.mode not in _NATIVE_MODES:
            image = image.convert("RGB")
        if image.mode != "P":
            return Plane(np.array(image))
        return Plane(np.array(image), np.array(image.getpalette(), np.uint8).reshape(-1, 3))
