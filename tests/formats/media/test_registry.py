"""The contract that every registered reader meets, for valid and for damaged files."""

import threading
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np
import pytest
import tifffile
from PIL import Image

from microlake.arrays import scale_to_unit_range
from microlake.errors import BadFileError
from microlake.formats.media import registry
from microlake.formats.media.registry import IMAGE_FORMATS, VIDEO_FORMATS, Format, open_media

B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:keyint=12:scenecut=0", "crf": "10"}
HIGH_QUALITY = {"qmin": "2", "qmax": "2"}
# Codec, pixel format, width and encoder options.
VIDEO_SAMPLES = {
    "mjpeg.avi": ("mjpeg", "yuvj420p", 65, HIGH_QUALITY),
    "raw.avi": ("rawvideo", "bgr24", 65, None),
    "grey.avi": ("rawvideo", "gray", 65, None),
    "packed.avi": ("rawvideo", "yuyv422", 66, None),
    "msvideo1.avi": ("msvideo1", "rgb555le", 68, None),
    "mpeg4.avi": ("mpeg4", "yuv420p", 66, {"bf": "2", **HIGH_QUALITY}),
    "h264.avi": ("h264", "yuv420p", 66, B_FRAMES),
    "h264.mp4": ("h264", "yuv420p", 66, B_FRAMES),
    "h264.mov": ("h264", "yuv444p", 65, B_FRAMES),
    "h264.mkv": ("h264", "yuv420p", 66, B_FRAMES),
    "h264.ts": ("h264", "yuv420p", 66, B_FRAMES),
    "elementary.h264": ("h264", "yuv420p", 66, B_FRAMES),
    "elementary.mjpeg": ("mjpeg", "yuvj420p", 65, HIGH_QUALITY),
    "wmv2.wmv": ("wmv2", "yuv420p", 66, HIGH_QUALITY),
    "mpeg2.mpg": ("mpeg2video", "yuv420p", 66, {"bf": "2", **HIGH_QUALITY}),
    "16bit.mkv": ("ffv1", "gray16le", 65, None),
}
IMAGE_SAMPLES = ["imagej.tif", "ome.tif", "pages.tif", "12bit.tif", "animated.png", "sequence"]


@pytest.fixture
def sample_factory(tmp_path, video_factory, frames_factory):
    """Write the sample of a given name, with 40 frames, and return its paths."""

    def write_sample(name):
        if name in VIDEO_SAMPLES:
            codec, pixel_format, width, options = VIDEO_SAMPLES[name]
            frames = frames_factory(40, width)
            return [video_factory(name, frames, codec, pixel_format, options=options)]
        frames, path = np.array(frames_factory(40, 65)), tmp_path / name
        if name == "sequence":
            paths = [tmp_path / f"f{index}.png" for index in range(40)]
            for path, frame in zip(paths, frames, strict=True):
                Image.fromarray(frame).save(path)
            return paths
        if name == "animated.png":
            first_image, *images = map(Image.fromarray, frames)
            first_image.save(path, save_all=True, append_images=images)
        elif name == "pages.tif":
            for frame in frames:
                tifffile.imwrite(path, frame, append=True, compression="lzw")
        elif name == "12bit.tif":
            tifffile.imwrite(path, frames.astype(np.uint16) * 16, byteorder=">")
        else:
            tifffile.imwrite(path, frames, metadata={"axes": "TYX"}, **{path.stem: True})
        return [path]

    return write_sample


def assert_frame_order(frames):
    """Assert that each frame has the brightness of its index, in full or limited luma range."""
    means = np.array([scale_to_unit_range(frame).mean() * 255 for frame in frames])
    full_range = 20 + 4 * np.arange(len(frames))
    limited_range = 16 + full_range * 219 / 255
    assert min(np.abs(means - full_range).max(), np.abs(means - limited_range).max()) < 2.5


@pytest.mark.parametrize("entry", [*IMAGE_FORMATS, *VIDEO_FORMATS], ids=lambda entry: entry.reader)
def test_every_registered_reader_has_a_contract_sample(entry):
    sample_suffixes = {PurePosixPath(name).suffix for name in [*VIDEO_SAMPLES, *IMAGE_SAMPLES]}
    assert sample_suffixes & set(entry.suffixes.split())


@pytest.mark.parametrize("name", [*VIDEO_SAMPLES, *IMAGE_SAMPLES])
def test_reader_meets_the_contract(name, sample_factory, object_factory):
    media = open_media([object_factory(path) for path in sample_factory(name)], name)
    timeline, frames = media.read_timeline(), list(media.iter_frames())

    assert len(frames) == len(timeline.time_s) == 40
    assert (timeline.is_complete, timeline.notes) == (True, ())
    assert {frame.shape for frame in frames} == {(media.height, media.width)}
    expected_width = VIDEO_SAMPLES[name][2] if name in VIDEO_SAMPLES else 65
    assert (media.height, media.width) == (48, expected_width)
    assert (media.pixel_size_um, media.pixel_aspect, media.data_bar_rows) == (None, 1, 0)
    if name == "msvideo1.avi":  # Five bits per channel.
        assert np.all(np.diff([frame.mean() for frame in frames[::4]]) > 0)
    else:
        assert_frame_order(frames)
    if name in IMAGE_SAMPLES or name.startswith("elementary"):
        assert (timeline.clock, set(timeline.time_s)) == ("none", {None})
    else:
        assert timeline.clock == "timestamps"
        assert timeline.time_s == pytest.approx(np.arange(40) / 25)
    selection = list(media.read_frames([37, 0, 13, 39, 13]))
    assert [index for index, _ in selection] == [0, 13, 37, 39]
    assert all(np.array_equal(image, frames[index]) for index, image in selection)
    with pytest.raises(BadFileError, match="no frame 40"):
        list(media.read_frames([40]))
    with pytest.raises(BadFileError, match="measures stills"):
        media.read_still()


def test_one_registration_adds_a_format(tmp_path, monkeypatch):
    Image.new("L", (9, 8)).save(path := tmp_path / "a.czi", "PNG")
    with pytest.raises(BadFileError, match="does not read"):
        open_media([path], path.name)
    entry = Format("pillow:read_header", ".czi", (b"\x89PNG",))
    monkeypatch.setattr(registry, "IMAGE_FORMATS", [*IMAGE_FORMATS, entry])
    assert open_media([path], path.name).read_still().shape == (8, 9)


@pytest.mark.parametrize(
    "name", ["mjpeg.avi", "raw.avi", "mpeg4.avi", "h264.mkv", "wmv2.wmv", "imagej.tif", "pages.tif"]
)
def test_truncated_file_yields_its_readable_frames(name, sample_factory, media_factory):
    (path,) = sample_factory(name)
    expected = list(media_factory(path).iter_frames())
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    media = media_factory(path)
    timeline, frames = media.read_timeline(), list(media.iter_frames())

    assert not timeline.is_complete
    assert "cut short" in timeline.notes[0]
    assert 5 <= len(frames) == len(timeline.time_s) < 30
    for frame, time_s, index in zip(frames[:-1], timeline.time_s, range(40), strict=False):
        assert np.array_equal(frame, expected[index if time_s is None else round(time_s * 25)])


def test_discarding_the_frame_iterator_stops_its_threads(sample_factory, media_factory):
    media = media_factory(*sample_factory("mjpeg.avi"))
    initial_threads = set(threading.enumerate())
    frames = media.iter_frames()
    next(frames)
    assert set(threading.enumerate()) - initial_threads
    del frames
    assert not set(threading.enumerate()) - initial_threads


@pytest.mark.parametrize("content", [b"", b"Dear colleague,\n" * 99, b"II*\0", b"II*\0" + bytes(9)])
@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.tif", "a.png", "a.czi"])
def test_invalid_content_is_rejected_with_a_remedy(name, content, tmp_path, media_factory):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadFileError, match=rf"{name}.*(Copy|Export) it") as error:
        media_factory(tmp_path / name)
    assert "objects" not in str(error.value)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp"])
def test_truncated_still_is_rejected(name, tmp_path, media_factory, frames_factory):
    path = tmp_path / name
    Image.fromarray(frames_factory(1)[0]).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(BadFileError, match="Copy it again"):
        media_factory(path).read_still()


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.mkv", "a.tif", "b.tif", "a.png", "a.jpg"])
def test_random_corruption_raises_only_bad_file_error(
    name, tmp_path, video_factory, frames_factory
):
    path, frames = tmp_path / name, frames_factory(5)
    if name.endswith("tif"):
        options = {"imagej": True} if name == "a.tif" else {"ome": True, "compression": "zlib"}
        tifffile.imwrite(path, np.array(frames), metadata={"axes": "TYX"}, **options)
    elif name.endswith(("png", "jpg")):
        Image.fromarray(frames[0]).save(path)
    else:
        encoding = ("mjpeg", "yuvj420p") if name == "a.avi" else ("h264", "yuv420p")
        video_factory(name, frames, *encoding)
    original, rng = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(3)
    for trial in range(60):
        data = original.copy()
        data[rng.integers(0, 250 if trial % 2 else len(data), 4)] = rng.integers(0, 256, 4)
        path.write_bytes(data[: rng.integers(len(data)) if trial % 3 == 0 else None].tobytes())
        with suppress(BadFileError):
            media = open_media([path], name)
            shapes = [None if frame is None else frame.shape for frame in media.iter_frames()]
            assert len(shapes) == len(media.read_timeline().time_s)
            assert set(shapes) <= {None, (media.height, media.width)}
