import numpy as np
import pytest

from microlake.formats.media.video_writer import write_video


@pytest.mark.parametrize(("name", "expected_size"), [("a.avi", (33, 65)), ("a.mp4", (34, 66))])
@pytest.mark.parametrize("channel_shape", [(), (3,)])
def test_odd_sized_video_round_trips(name, expected_size, channel_shape, tmp_path, media_factory):
    frames = (np.full((33, 65, *channel_shape), 20 * index, np.uint8) for index in range(12))
    write_video(tmp_path / name, frames, frames_per_s=0.25)
    media = media_factory(tmp_path / name)
    assert (media.height, media.width) == expected_size
    assert media.read_timeline().time_s == pytest.approx(np.arange(12) * 4)
    assert np.all(np.diff([frame.mean() for frame in media.iter_frames()]) > 15)
