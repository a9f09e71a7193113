"""Write videos."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from microlake.errors import UsageError


def write_video(path: Path, frames: Iterable[NDArray[np.uint8]], frames_per_s: float) -> None:
    """Stream (rows, columns) or RGB (rows, columns, 3) `frames` to .mp4 (H.264) or .avi (MJPEG)."""
    suffix = path.suffix.lower()
    if suffix not in (".mp4", ".avi"):
        raise UsageError(f"Cannot write the video {path.name}: use the suffix .mp4 or .avi.")
    video_frames = map(_convert_to_yuv if suffix == ".mp4" else _wrap_image, frames)
    if (first_frame := next(video_frames, None)) is None:
        raise UsageError(f"Cannot write the video {path.name}: `frames` is empty.")
    rate = Fraction(frames_per_s).limit_denominator(1001)
    with path.open("wb") as file, av.open(file, "w", format=suffix[1:]) as container:
        if suffix == ".mp4":  # For viewing only. Slower presets spend their time on camera noise.
            stream = container.add_stream("h264", rate, {"crf": "22", "preset": "ultrafast"})
            stream.codec_context.pix_fmt, stream.codec_context.thread_type = "yuv420p", "AUTO"
        else:  # A fixed quantizer: the default bit rate is too low for large frames.
            stream = container.add_stream("mjpeg", rate, {"qmin": "3", "qmax": "3"})
            stream.codec_context.pix_fmt = "yuvj420p"
        encoder = stream.codec_context
        encoder.height, encoder.width = first_frame.height, first_frame.width
        for frame in chain([first_frame], video_frames):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _wrap_image(image: NDArray[np.uint8]) -> av.VideoFrame:
    pixel_format = "gray" if image.ndim == 2 else "rgb24"
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format=pixel_format)


def _convert_to_yuv(image: NDArray[np.uint8]) -> av.VideoFrame:
    """Pad to the even size that H.264 players need. OpenCV converts much faster than FFmpeg."""
    height, width = image.shape[:2]
    padded = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    rgb = cv2.cvtColor(padded, cv2.COLOR_GRAY2RGB) if padded.ndim == 2 else padded
    planes = np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), np.uint8)
    return av.VideoFrame.from_ndarray(planes, format="yuv420p")
