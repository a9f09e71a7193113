"""Open a video container safely, decode its packets, and detect truncation."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import av
from av import Packet, VideoFrame, VideoStream
from av.container import InputContainer

from microlake.errors import BadFileError
from microlake.formats.limits import MAX_PIXELS, translate_parser_errors

_REMEDY = (
    "Copy it again, or export it as AVI or MP4. A truncated MP4 or MOV has lost its index, so none "
    "of its frames can be read."
)
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")

type IndexedFrames = Iterator[tuple[int, VideoFrame]]


class Decoder:
    """A single pass over the packets of a video `stream`."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self.container, self.stream, self.context = container, stream, stream.codec_context
        self._has_error = False

    @property
    def time_base_s(self) -> float:
        """NaN for a raw stream of images, for which FFmpeg assumes 25 frames per second."""
        is_raw = av.format.Flags(self.container.format.flags) & av.format.Flags.no_timestamps
        is_piped = self.container.format.name.endswith(("_pipe", "image2", "mpjpeg"))
        return math.nan if is_raw or is_piped else float(self.stream.time_base or 0)

    def iter_packets(self) -> Iterator[Packet[VideoStream]]:
        with suppress(av.FFmpegError):  # Stop at damage that the demuxer cannot skip.
            yield from (packet for packet in self.container.demux(self.stream) if packet.size)

    def decode_all_packets(self) -> Iterator[VideoFrame]:
        for packet in self.iter_packets():
            if not packet.is_corrupt:
                yield from self._decode_packet(packet)
        yield from self._decode_packet(None)

    def decode_intact_frames(self) -> IndexedFrames:
        """Decode all frames, and omit those between a rejected packet and the next keyframe."""
        if self.context.codec.canonical_name == "h264":
            self.context.thread_count = 1  # With slice threads, damaged frames are not marked.
        for index, frame in enumerate(self.decode_all_packets()):
            if frame.key_frame:
                self._has_error = False
            if not self._has_error:
                yield index, frame

    def decode_selected_packets(
        self, frame_by_packet: dict[int, int], selected_packets: set[int]
    ) -> IndexedFrames:
        """Set each packet's PTS to its frame index, which the decoder copies to the frame."""
        if self.context.codec.intra_only:
            # By default, a truncated JPEG is filled in without an error.
            self.context.options = {"err_detect": "explode"}
        else:
            self.context.thread_type = "AUTO"
        for index, packet in enumerate(self.iter_packets()):
            if index in selected_packets:
                packet.pts = frame_by_packet.get(index, -1)
                frames = self._decode_packet(packet)
                if index + 1 not in selected_packets:
                    frames += self._decode_packet(None)
                    self.context.flush_buffers()
                yield from ((frame.pts or 0, frame) for frame in frames)
        yield from ((frame.pts or 0, frame) for frame in self._decode_packet(None))

    def _decode_packet(self, packet: Packet[VideoStream] | None) -> list[VideoFrame]:
        try:
            return self.context.decode(packet)
        except av.FFmpegError:
            self._has_error = True
            return []


@contextmanager
def open_video(path: Path, name: str) -> Iterator[Decoder]:
    """Give FFmpeg no file name and no protocol, so that it cannot follow a playlist."""
    options = {"protocol_whitelist": "none", "max_pixels": str(MAX_PIXELS)}
    with io.FileIO(path) as file, translate_parser_errors(name, _REMEDY):
        file.name = "video"
        with av.open(file, "r", options=options, buffer_size=1 << 20) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.codec_context is None:
                raise BadFileError(f"{name} has no decodable video. Export it as AVI or MP4.")
            yield Decoder(container, stream)


def is_truncated(path: Path, stream: VideoStream) -> bool:
    """Return True if `path` has fewer bytes than it declares, which FFmpeg does not report."""
    # The header's frame count is unusable: cameras write wrong counts in complete files.
    size_bytes = path.stat().st_size
    with path.open("rb") as file:
        prefix = file.read(4096)
        if prefix.startswith(b"RIFF"):
            return _read_riff_size(file) > size_bytes
    if prefix.startswith(b"\x1a\x45\xdf\xa3"):
        return _read_matroska_size(prefix) > size_bytes
    if (start := prefix.find(_ASF_FILE_PROPERTIES_GUID)) >= 0:
        return int.from_bytes(prefix[start + 40 : start + 48], "little") > size_bytes
    return any(entry.pos + entry.size > size_bytes for entry in stream.index_entries)


def _read_riff_size(file: BinaryIO) -> int:
    """Sum the RIFF chunks. An AVI above 1 GB has several, and a streamed one declares no size."""
    end = file.seek(0)
    while (chunk := file.read(8)).startswith(b"RIFF") and chunk[4:] != b"\xff" * 4:
        end = file.seek(int.from_bytes(chunk[4:], "little"), os.SEEK_CUR)
    return end


def _read_matroska_size(prefix: bytes) -> int:
    start = prefix.find(_MATROSKA_SEGMENT_ID) + len(_MATROSKA_SEGMENT_ID)
    # The position of the first set bit gives the integer's length. All ones means an unknown size.
    length = 9 - prefix[start].bit_length()
    all_ones = (1 << 7 * length) - 1
    segment_bytes = int.from_bytes(prefix[start : start + length], "big") & all_ones
    return 0 if segment_bytes == all_ones else start + length + segment_bytes
