import struct
from fractions import Fraction

import numpy as np
import pytest

from microlake.errors import BadFileError
from microlake.formats.media.registry import open_media


@pytest.fixture
def mjpeg_path(video_factory, frames_factory):
    options = {"qmin": "2", "qmax": "2"}
    return video_factory("real.avi", frames_factory(40, 65), "mjpeg", "yuvj420p", options=options)


def test_truncated_mp4_is_readable_only_with_a_leading_index(
    video_factory, frames_factory, media_factory
):
    frames, muxer = frames_factory(40), {"movflags": "faststart"}
    leading_index_path = video_factory("a.mp4", frames, "h264", "yuv420p", muxer=muxer)
    trailing_index_path = video_factory("b.mp4", frames, "h264", "yuv420p")
    for path in (leading_index_path, trailing_index_path):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert not media_factory(leading_index_path).read_timeline().is_complete
    with pytest.raises(BadFileError, match=r"b\.mp4.*Copy it again"):
        media_factory(trailing_index_path)


@pytest.mark.parametrize("declared_count", [0, 10, 400])
def test_wrong_frame_count_in_the_header_is_ignored(declared_count, mjpeg_path, media_factory):
    data = bytearray(mjpeg_path.read_bytes())
    struct.pack_into("<I", data, data.find(b"avih") + 24, declared_count)
    struct.pack_into("<I", data, data.find(b"strh") + 40, declared_count)
    mjpeg_path.write_bytes(data)
    timeline = media_factory(mjpeg_path).read_timeline()
    assert (len(timeline.time_s), timeline.is_complete) == (40, True)


def test_damaged_frame_keeps_its_index(mjpeg_path, media_factory):
    data = bytearray(mjpeg_path.read_bytes())
    start = [offset for offset in range(len(data)) if data.startswith(b"\xff\xd8\xff", offset)][7]
    data[start : start + 600] = bytes(600)
    mjpeg_path.write_bytes(data)
    media = media_factory(mjpeg_path)
    assert [index for index, frame in enumerate(media.iter_frames()) if frame is None] == [7]
    assert [index for index, _ in media.read_frames([6, 7, 8])] == [6, 8]


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.mkv", ("mjpeg", "yuvj420p")), ("a.mp4", ("h264", "yuv420p"))]
)
def test_irregular_timestamps_are_kept(
    name, encoding, video_factory, frames_factory, media_factory
):
    path = video_factory(name, frames_factory(5), *encoding, time_ms=[0, 100, 200, 1200, 1300])
    assert media_factory(path).read_timeline().time_s == pytest.approx([0, 0.1, 0.2, 1.2, 1.3])


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.avi", ("mjpeg", "yuvj420p")), ("a.mp4", ("h264", "yuv420p"))]
)
def test_pal_pixel_aspect_is_read(name, encoding, video_factory, media_factory):
    frames = [np.zeros((576, 720), np.uint8)] * 2
    path = video_factory(name, frames, *encoding, aspect=Fraction(16, 15))
    assert media_factory(path).pixel_aspect == pytest.approx(16 / 15)


@pytest.mark.parametrize(
    ("name", "frame_count", "interval_s"),
    [
        ("mjpeg_camera.avi", 41, 1 / 15),
        ("msvideo1_16bit.avi", 30, 0.066738),
        ("vc1.wmv", 29, 1 / 30),
        ("h264_microscope.mov", 480, 1001 / 24000),
        ("imagej_finterval.tif", 50, 1),
    ],
)
def test_real_videos(name, frame_count, interval_s, shared_data, media_factory):
    media = media_factory(shared_data / "formats" / "videos" / name)
    timeline = media.read_timeline()
    assert timeline.is_complete
    assert timeline.time_s == pytest.approx(np.arange(frame_count) * interval_s, abs=0.0015)
    assert sum(frame is not None for frame in media.iter_frames()) == frame_count


def test_non_utf8_metadata_is_tolerated(mjpeg_path, media_factory):
    assert b"Lavf" in mjpeg_path.read_bytes()
    mjpeg_path.write_bytes(mjpeg_path.read_bytes().replace(b"Lavf", "5 µm".encode("latin-1")))
    assert media_factory(mjpeg_path).frame_count == 40


@pytest.mark.usefixtures("mjpeg_path")
@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile real.avi\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.avi\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_is_not_followed(playlist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.avi").write_text(playlist)
    with pytest.raises(BadFileError):
        open_media([tmp_path / "list.avi"], "list.avi")
