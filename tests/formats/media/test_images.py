import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from microlake.arrays import scale_to_unit_range
from microlake.errors import BadFileError
from microlake.formats.media.registry import open_media

IMAGE = np.random.default_rng(1).integers(30, 200, (40, 65)).astype(np.uint8)
UINT16 = IMAGE.astype(np.uint16)
RGB = np.dstack([IMAGE] * 3)
PLANAR_RGB = np.moveaxis(RGB, 2, 0)
PALETTE = np.random.default_rng(2).permutation(256).astype(np.uint8)
INDICES = np.argsort(PALETTE).astype(np.uint8)[IMAGE]


def write_palette_png(path):
    image = Image.fromarray(INDICES)
    image.putpalette(PALETTE.repeat(3).tobytes())
    image.save(path)


def write_tiff_with_thumbnails(path):
    tifffile.imwrite(path, IMAGE[::4, ::4], subfiletype=1)
    tifffile.imwrite(path, IMAGE, append=True)
    tifffile.imwrite(path, IMAGE[::2, ::2], append=True)


def make_tiff_writer(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def make_pillow_writer(pixels, **options):
    return lambda path: Image.fromarray(pixels).save(path, **options)


WRITERS = {
    "8.png": make_pillow_writer(IMAGE),
    "8.bmp": make_pillow_writer(IMAGE),
    "8.TIF": make_tiff_writer(IMAGE, compression="lzw", tile=(16, 16)),
    "big.tif": make_tiff_writer(IMAGE, bigtiff=True),
    "16.png": make_pillow_writer(UINT16 * 257),
    "16.tif": make_tiff_writer(UINT16 * 257, byteorder=">"),
    "shifted.tif": make_tiff_writer(UINT16 << 8),
    "8in16.tif": make_tiff_writer(UINT16),
    "12in16.tif": make_tiff_writer(UINT16 << 4),
    "12in16.png": make_pillow_writer(np.rint(IMAGE * (4095 / 255)).astype(np.uint16)),
    "12in16rgb.png": lambda path: path.write_bytes(imagecodecs.png_encode(RGB * np.uint16(16))),
    "unit.tif": make_tiff_writer(IMAGE / 255),
    "float.tif": make_tiff_writer(IMAGE.astype(np.float32)),
    "rgb.png": make_pillow_writer(RGB),
    "planar.tif": make_tiff_writer(PLANAR_RGB, photometric="rgb", planarconfig="separate"),
    "composite.tif": make_tiff_writer(PLANAR_RGB, imagej=True, metadata={"axes": "CYX"}),
    "rgba.png": make_pillow_writer(np.dstack([RGB, np.full_like(IMAGE, 255)])),
    "palette.png": write_palette_png,
    "palette.tif": make_tiff_writer(INDICES, colormap=np.array([PALETTE] * 3, np.uint16) * 257),
    "white0.tif": make_tiff_writer(~IMAGE, photometric="miniswhite"),
    "white0-16.tif": make_tiff_writer(~(UINT16 * 257), photometric="miniswhite"),
    "white0-12.tif": make_tiff_writer(4095 - (UINT16 << 4), photometric="miniswhite"),
    "thumbnail.tif": write_tiff_with_thumbnails,
    "png-content.jpg": make_pillow_writer(IMAGE, format="PNG"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_encoding_yields_the_same_values(name, tmp_path, media_factory):
    WRITERS[name](tmp_path / name)
    media = media_factory(tmp_path / name)
    assert np.array_equal(scale_to_unit_range(media.read_still()), scale_to_unit_range(IMAGE))
    assert np.array_equal(*media.iter_frames(), media.read_still())
    assert media.read_timeline().is_complete


def test_12_bit_depth_is_preserved(tmp_path, media_factory):
    image = np.arange(4000, dtype=np.uint16).reshape(50, 80)
    tifffile.imwrite(tmp_path / "a.tif", image)
    assert media_factory(tmp_path / "a.tif").read_still() == pytest.approx(image / 4095)


def test_signed_floats_with_nan_map_to_the_unit_range(tmp_path, media_factory):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[-0.25, np.nan, 0.25], [0.5, 0.75, 0]], "f"))
    assert media_factory(tmp_path / "a.tif").read_still().tolist() == [[0, 0, 0.5], [0.75, 1, 0.25]]


def test_sequence_tolerates_a_damaged_file_but_not_another_size(tmp_path, frames_factory):
    paths = [tmp_path / f"f{index}.png" for index in range(40)]
    for path, frame in zip(paths, frames_factory(40, 65), strict=True):
        Image.fromarray(frame).save(path)
    paths[3].write_bytes(b"")
    media = open_media(paths, "run1")
    assert [index for index, frame in enumerate(media.iter_frames()) if frame is None] == [3]
    assert "1 cannot be read" in media.read_timeline().notes[0]
    paths[-1].write_bytes(paths[-1].read_bytes()[:500])
    assert not open_media(paths, "run1").read_timeline().is_complete
    Image.new("L", (10, 20)).save(paths[5])
    with pytest.raises(BadFileError, match=r"File 6 .* 10 x 20.* 65 x 48"):
        open_media(paths, "run1").read_timeline()
