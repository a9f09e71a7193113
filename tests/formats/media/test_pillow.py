import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from microlake.errors import BadFileError
from microlake.formats import limits
from microlake.formats.labels.reader import Target, read_labels
from microlake.formats.media.registry import read_image_header

IMAGE = np.random.default_rng(1).integers(30, 200, (40, 65)).astype(np.uint8)
NAMES = ["a.png", "a.jpg", "a.bmp", "a.gif", "a.webp", "a.ppm", "a.jp2"]


def test_exif_orientation_is_applied(tmp_path, media_factory):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(IMAGE).save(tmp_path / "a.jpg", exif=exif, quality=100)
    media = media_factory(tmp_path / "a.jpg")
    assert (media.height, media.width) == (65, 40)
    assert np.abs(media.read_still() - np.rot90(IMAGE, -1).astype(int)).max() <= 2


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"progressive": True},
        {"comment": b"\xff\xc0\0\x11\x08\0\x05\0\x05"},  # Resembles a thumbnail's frame header.
        {"format": "MPO", "save_all": True, "append_images": [Image.new("L", (9, 8))]},
    ],
)
def test_jpeg_pixels_equal_those_of_image_open(mode, options, tmp_path):
    Image.fromarray(IMAGE).convert(mode).save(path := tmp_path / "a.jpg", **options)
    header = read_image_header(path, path.name)
    assert (header.height, header.width, header.frame_count, header.is_lossy) == (40, 65, 1, True)
    with header.open_reader() as read_plane, Image.open(path) as image:
        assert np.array_equal(read_plane(0).values, image.convert("L" if mode == "L" else "RGB"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_pillow_limit_applies_only_to_the_caller(name, tmp_path, media_factory, monkeypatch):
    Image.fromarray(IMAGE).save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", IMAGE.size - 1)
    assert media_factory(tmp_path / name).read_still().shape == IMAGE.shape
    with pytest.raises(Image.DecompressionBombWarning):
        Image.open(tmp_path / name)


@pytest.mark.filterwarnings("error")
def test_label_mask_may_exceed_pillow_limit(tmp_path, monkeypatch):
    mask = np.zeros((40, 65), np.uint8)
    mask[10:20, 10:30] = 255
    Image.fromarray(mask).save(path := tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    (label,) = read_labels({"labels/a.png": path}, {"a.tif": Target(40, 65, None)}, None, None)
    assert np.array_equal(label.mask > 0, mask > 0)


@pytest.mark.parametrize("name", NAMES)
def test_image_above_max_pixels_is_rejected(name, tmp_path, media_factory, monkeypatch):
    Image.fromarray(IMAGE).save(tmp_path / name)
    monkeypatch.setattr(limits, "MAX_PIXELS", IMAGE.size - 1)
    with pytest.raises(BadFileError, match="65 x 40 pixels, and the limit is 2,599"):
        media_factory(tmp_path / name)


@pytest.mark.filterwarnings("error")
def test_jpeg_header_is_checked_against_the_real_limit(tmp_path):
    Image.fromarray(IMAGE).save(path := tmp_path / "a.jpg")
    data, size = path.read_bytes(), struct.pack(">BHH", 8, 40, 65)
    path.write_bytes(data.replace(size, struct.pack(">BHH", 8, 10_000, 15_000)))
    header = read_image_header(path, path.name)
    assert header.height * header.width == limits.MAX_PIXELS > Image.MAX_IMAGE_PIXELS
    path.write_bytes(data.replace(size, struct.pack(">BHH", 8, 60_000, 60_000)))
    with pytest.raises(BadFileError, match="the limit is 150,000,000"):
        read_image_header(path, path.name)


def test_webp_that_pillow_rejects_gets_a_remedy(tmp_path, media_factory, monkeypatch):
    Image.fromarray(IMAGE).save(tmp_path / "a.webp")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(BadFileError, match=r"a\.webp.*limit.*Cut it into tiles"):
        media_factory(tmp_path / "a.webp")


def test_importing_the_readers_changes_no_library_setting():
    script = """
import logging
from PIL import Image
max_pixels = Image.MAX_IMAGE_PIXELS
from microlake.formats.media import images, pillow, tiff
assert Image.MAX_IMAGE_PIXELS == max_pixels
assert logging.getLogger("tifffile").level == logging.NOTSET
"""
    subprocess.run([sys.executable, "-c", script], check=True)
