"""Timestamps from containers, tags and file names, and decoding after a corrupt keyframe."""

from datetime import datetime, timedelta

import av
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from microlake.formats.media.registry import open_media
from microlake.formats.media.timestamps import repair_timestamps
from microlake.formats.ordering import read_gapped_counter

BLANK_IMAGE = np.zeros((8, 8), np.uint8)
GOP_OPTIONS = "keyint=10:min-keyint=10:scenecut=0"


def test_a_repeated_ome_timestamp_does_not_discard_the_others(tmp_path, media_factory):
    timestamps_s = [50 + 2.0 * frame for frame in range(100)]
    timestamps_s[40] = timestamps_s[39]
    metadata = {"axes": "TYX", "TimeIncrement": 1, "Plane": {"DeltaT": timestamps_s}}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.stack([BLANK_IMAGE] * 100), metadata=metadata)
    timeline = media_factory(tmp_path / "a.ome.tif").read_timeline()
    assert (timeline.time_s, timeline.start_s) == (list(range(0, 200, 2)), 50)
    assert "1 time stamp(s) repeat" in timeline.notes[0]


@pytest.mark.parametrize("error_s", [-500, -7, 7, 500])
@pytest.mark.parametrize("outliers", [[1], [20], [38], [20, 21, 22], [10, 30]])
def test_outlier_timestamps_shift_no_other_frame(outliers, error_s):
    timestamps_s = 1000 + np.arange(40.0)
    timestamps_s[outliers] += error_s
    time_s, repair_count = repair_timestamps(timestamps_s)
    assert (time_s.tolist(), repair_count) == (list(range(40)), len(outliers))


@pytest.mark.parametrize(
    ("codec", "pixel_format", "options"),
    [("mjpeg", "yuvj420p", {}), ("h264", "yuv420p", {"bf": "0"}), ("h264", "yuv420p", {"bf": "2"})],
)
def test_a_video_with_one_outlier_timestamp(
    codec, pixel_format, options, video_factory, frames_factory, media_factory
):
    path = video_factory("a.mkv", frames_factory(40), codec, pixel_format, options=options)
    with av.open(path) as source, av.open(path.with_name("b.mkv"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(packet for packet in source.demux(video=0) if packet.size):
            packet.stream, packet.dts = stream, 40 * (index - 2)
            packet.pts += 20_000 * (packet.pts == 480)
            target.mux(packet)
    media = media_factory(path.with_name("b.mkv"))
    assert media.read_timeline().time_s == pytest.approx(np.arange(40) * 0.04)
    indices = [round((image.mean() - 20) / 4) for image in media.iter_frames()]
    assert indices == pytest.approx(range(40), abs=5)


def write_jpeg(path, timestamp):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {36867: f"{timestamp:%Y:%m:%d %H:%M:%S}", 37521: f"{timestamp:%f}"[:2]}
    )
    Image.fromarray(BLANK_IMAGE).save(path, "JPEG", exif=exif)


def write_tiff(path, timestamp):
    tifffile.imwrite(path, BLANK_IMAGE, datetime=timestamp)


def write_ome_tiff(path, timestamp):
    delta_s = (timestamp - datetime(2024, 3, 5)).total_seconds()
    tifffile.imwrite(path, BLANK_IMAGE, ome=True, metadata={"Plane": {"DeltaT": [delta_s]}})


@pytest.mark.parametrize(
    ("write_image", "offsets_s", "expected_s"),
    [
        (write_jpeg, [0, 0.25, 0.5, 30.75], [0, 0.25, 0.5, 30.75]),
        (write_tiff, [0, 2, 4, 34], [0, 2, 4, 34]),
        (write_ome_tiff, [0, 0.5, 1, 31], [0, 0.5, 1, 31]),
        # The files were exported in one batch.
        (write_tiff, [0, 0, 1, 1], [None] * 4),
    ],
)
def test_a_sequence_is_timed_by_the_tags_of_its_files(write_image, offsets_s, expected_s, tmp_path):
    paths = [tmp_path / f"f{index}" for index in range(4)]
    for path, offset_s in zip(paths, offsets_s, strict=True):
        write_image(path, datetime(2024, 3, 5, 23, 59, 50) + timedelta(seconds=offset_s))
    assert open_media(paths, "run1").read_timeline().time_s == expected_s


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        (["r2_f1", "r2_f2", "r2_f5"], (1, 2, 5)),
        (["f0", "f10", "f20"], None),
        (["img_125956", "img_125958", "img_130000", "img_130002"], None),
        (["f58", "f59", "f100", "f101"], (58, 59, 100, 101)),
        (["f1", "f2", "overview9"], None),
    ],
)
def test_gaps_in_file_names(stems, expected):
    assert read_gapped_counter([f"run/{stem}.png" for stem in stems]) == expected


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_frames_after_a_damaged_keyframe_are_omitted(
    name, video_factory, frames_factory, media_factory
):
    path = video_factory(
        name, frames_factory(40), "h264", "yuv420p", options={"x264-params": GOP_OPTIONS}
    )
    with av.open(path) as container:
        keyframe = [bytes(packet) for packet in container.demux(video=0) if packet.is_keyframe][2]
    corrupt_keyframe = keyframe[: len(keyframe) // 2].ljust(len(keyframe), b"\0")
    path.write_bytes(path.read_bytes().replace(keyframe, corrupt_keyframe))
    media = media_factory(path)
    undecodable = [index for index, image in enumerate(media.iter_frames()) if image is None]
    assert undecodable == list(range(20, 30))
    assert [index for index, _ in media.read_frames([19, 25, 31])] == [19, 31]


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("h264", {"x264-params": GOP_OPTIONS}),
        ("h264", {"x264-params": f"{GOP_OPTIONS}:open-gop=1:b-adapt=0:bframes=3"}),
        ("hevc", {"x265-params": f"{GOP_OPTIONS}:b-adapt=0:bframes=3:log-level=none"}),
    ],
)
def test_random_access_equals_a_full_decode(
    codec, options, video_factory, frames_factory, media_factory
):
    media = media_factory(
        video_factory("a.mp4", frames_factory(55), codec, "yuv420p", options=options)
    )
    expected = [frame.copy() for frame in media.iter_frames()]
    assert media.get_keyframes() == [0, 10, 20, 30, 40, 50]
    rng = np.random.default_rng(0)
    single_frames = [[index] for index in range(55)]
    for indices in [*single_frames, *rng.integers(55, size=(30, 3)), [0, 20, 30, 54]]:
        actual = dict(media.read_frames(indices))
        assert actual.keys() == set(indices)
        assert all(np.array_equal(actual[index], expected[index]) for index in actual)
