import hashlib
from fractions import Fraction

import av
import numpy as np
import pytest

from microlake.formats.media.registry import open_media


@pytest.fixture
def object_factory(tmp_path):
    """Copy a file as the object store does: to another directory, named after its hash."""

    def store_file(path):
        data = path.read_bytes()
        object_path = tmp_path / "objects" / hashlib.sha256(data).hexdigest()
        object_path.parent.mkdir(exist_ok=True)
        object_path.write_bytes(data)
        return object_path

    return store_file


@pytest.fixture
def media_factory(object_factory):
    return lambda path: open_media([object_factory(path)], path.name)


@pytest.fixture
def frames_factory():
    """Generate noisy frames with 48 rows and a mean brightness of 20 + 4 * index."""

    def generate_frames(count, width=66):
        noise = np.random.default_rng(0).integers(-15, 16, (48, width))
        return [(20 + 4 * n + np.roll(noise, n, axis=1)).astype(np.uint8) for n in range(count)]

    return generate_frames


@pytest.fixture
def video_factory(tmp_path):
    def encode_video(
        name, images, codec, pixel_format, *, time_ms=None, aspect=None, options=None, muxer=None
    ):
        with av.open(tmp_path / name, "w", container_options=muxer) as container:
            stream = container.add_stream(codec, 25, options)
            stream.codec_context.height, stream.codec_context.width = images[0].shape
            stream.codec_context.pix_fmt = pixel_format
            if time_ms:
                stream.codec_context.time_base = Fraction(1, 1000)
            if aspect:
                stream.codec_context.sample_aspect_ratio = aspect
            for index, image in enumerate(images):
                input_format = "gray" if image.dtype == np.uint8 else "gray16le"
                frame = av.VideoFrame.from_ndarray(image, format=input_format)
                frame.pts = time_ms[index] if time_ms else index
                frame.time_base = stream.codec_context.time_base or Fraction(1, 25)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return tmp_path / name

    return encode_video
