"""The reader for videos, through PyAV."""

from bisect import bisect
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from av.video.frame import PictureType, VideoFrame

from microlake.arrays import GreyImage
from microlake.errors import BadFileError
from microlake.formats.limits import check_frame_count, check_pixel_count
from microlake.formats.media.base import TRUNCATION_NOTE, Media, Timeline
from microlake.formats.media.containers import Decoder, IndexedFrames, is_truncated, open_video
from microlake.formats.media.pixel_values import estimate_value_range, normalize_image
from microlake.formats.media.timestamps import build_frame_times

# These containers store H.264 and HEVC as one frame per packet, with its presentation time (PTS).
_PTS_CONTAINERS = ("mov", "matroska")
_MAX_REORDER_DEPTH = 16  # In frames, by the H.264 and HEVC standards.


@dataclass(frozen=True)
class _Index:
    timeline: Timeline
    frame_by_packet: dict[int, int] | None  # None if frames can only be counted by decoding.
    packet_by_keyframe: dict[int, int]  # In frame order. Empty if frames are counted.


class VideoFile(Media):
    """A video, with frames indexed in presentation order."""

    _max_threads = 1  # Each packet may depend on the previous one, and FFmpeg has its own threads.

    def __init__(self, path: Path, name: str) -> None:
        self.name, self._path = name, path
        with open_video(path, name) as decoder:
            if decoder.context.width or decoder.context.height:
                check_pixel_count(name, decoder.context.height, decoder.context.width)
            if (frame := next(decoder.decode_all_packets(), None)) is None:
                raise BadFileError(
                    f"No frame of {name} can be decoded: it is damaged, or exceeds the limit on "
                    "pixels. Copy it again, or export it as AVI or MP4."
                )
            self.is_sequential = not decoder.context.codec.intra_only
            self.height, self.width = frame.height, frame.width
            self.pixel_aspect = float(decoder.stream.sample_aspect_ratio or 1)
            # FFmpeg scales 10 and 12 bits to 16, but a 16-bit format may contain 12-bit values.
            is_scaled = frame.format.components[0].bits < 16
            self._white = 65535.0 if is_scaled else estimate_value_range([_get_luma(frame)])[1]

    def read_timeline(self) -> Timeline:
        return self._index.timeline

    def get_keyframes(self) -> list[int]:
        return list(self._index.packet_by_keyframe) if self.is_sequential else []

    @cached_property
    def _index(self) -> _Index:
        with open_video(self._path, self.name) as decoder:
            pts_by_packet, key_packets, has_corrupt_end = self._scan_packets(decoder)
            is_complete = not has_corrupt_end and not is_truncated(self._path, decoder.stream)
            packets = _sort_packets(decoder, pts_by_packet)
            time_base_s = decoder.time_base_s
        pts = self._decode_pts() if packets is None else [pts_by_packet[n] for n in packets]
        if not pts:
            raise BadFileError(f"{self.name} is cut short within its first frame. Copy it again.")
        if times := build_frame_times(np.array(pts, float) * time_base_s):
            times = replace(times, clock="timestamps", start_s=None)
        notes = () if is_complete else (TRUNCATION_NOTE.format(self.name, len(pts)),)
        return _Index(
            self._build_timeline(len(pts), times, is_complete, notes),
            None if packets is None else {packet: frame for frame, packet in enumerate(packets)},
            {frame: packet for frame, packet in enumerate(packets or ()) if packet in key_packets},
        )

    def _scan_packets(self, decoder: Decoder) -> tuple[dict[int, int | None], set[int], bool]:
        """Return each displayed packet's PTS, the key packets, and whether the last is corrupt."""
        pts_by_packet: dict[int, int | None] = {}
        key_packets, has_corrupt_end = set(), False
        for index, packet in enumerate(decoder.iter_packets()):
            check_frame_count(self.name, index + 1)
            has_corrupt_end = packet.is_corrupt
            if not packet.is_discard:
                pts_by_packet[index] = packet.pts
            if packet.is_keyframe:
                key_packets.add(index)
        if has_corrupt_end and pts_by_packet:
            pts_by_packet.popitem()
        return pts_by_packet, key_packets, has_corrupt_end

    def _decode_pts(self) -> list[int | None]:
        with open_video(self._path, self.name) as decoder:
            timestamps = [frame.pts for frame in decoder.decode_all_packets()]
            # AVI only counts its packets, so B-frames are decoded with each other's timestamps.
            if decoder.container.format.name == "avi":
                sorted_pts = iter(sorted(pts for pts in timestamps if pts is not None))
                return [None if pts is None else next(sorted_pts) for pts in timestamps]
        return timestamps

    def _decode_frames(self, indices: list[int]) -> Generator[GreyImage | None]:
        with closing(self._iter_indexed_frames(set(indices))) as frames:
            position, frame = -1, None
            for index in indices:
                while position < index:
                    position, frame = next(frames, (indices[-1], None))
                yield self._convert_frame(frame) if position == index and frame else None

    def _iter_indexed_frames(self, indices: set[int]) -> Generator[tuple[int, VideoFrame]]:
        frame_by_packet = self._index.frame_by_packet
        with open_video(self._path, self.name) as decoder:
            if frame_by_packet is None:
                frames = decoder.decode_intact_frames()
            else:
                packets = self._select_packets(frame_by_packet, indices)
                frames = decoder.decode_selected_packets(frame_by_packet, packets)
            yield from _drop_dependent_frames(frames) if self.is_sequential else frames

    def _select_packets(self, frame_by_packet: dict[int, int], frames: set[int]) -> set[int]:
        """Return the packets of `frames`, and those since each one's preceding keyframe."""
        targets = {packet: frame for packet, frame in frame_by_packet.items() if frame in frames}
        if not self.is_sequential:
            return {0, *targets}  # Packet 0 may contain the palette or tables for all frames.
        # An edit list may hide the first keyframe, so the first group starts at packet 0.
        starts = {-1: 0} | self._index.packet_by_keyframe
        keyframes, ends = list(starts), dict[int, int]()
        for packet, frame in targets.items():
            start = starts[keyframes[bisect(keyframes, frame) - 1]]
            # Earlier frames may be stored later, and a gap would count as damage.
            margin = 0 if packet == start else _MAX_REORDER_DEPTH
            ends[start] = max(ends.get(start, 0), packet + margin)
        return {packet for start, end in ends.items() for packet in range(start, end + 1)}

    def _convert_frame(self, frame: VideoFrame) -> GreyImage | None:
        if frame.is_corrupt or (frame.height, frame.width) != (self.height, self.width):
            return None
        if (luma := _get_luma(frame)).dtype == np.uint8:
            return luma
        # Do not clip a frame that exceeds the bit depth of the first.
        return normalize_image(luma, 0, max(self._white, estimate_value_range([luma])[1]))


def _sort_packets(decoder: Decoder, pts_by_packet: dict[int, int | None]) -> list[int] | None:
    """Return packet indices in presentation order, or None unless each packet is one frame."""
    if decoder.context.codec.intra_only:
        return list(pts_by_packet)
    valid_pts = {packet: pts for packet, pts in pts_by_packet.items() if pts is not None}
    if (
        decoder.context.codec.canonical_name in ("h264", "hevc")
        and decoder.container.format.name.startswith(_PTS_CONTAINERS)
        and len(set(valid_pts.values())) == len(pts_by_packet)
    ):
        if not decoder.context.has_b_frames:
            return list(valid_pts)
        order = sorted(valid_pts, key=valid_pts.__getitem__)
        # Timestamps that reorder nothing are not PTS, and one that moves far is an outlier.
        if 0 < np.abs(np.subtract(order, list(valid_pts))).max(initial=0) <= _MAX_REORDER_DEPTH:
            return order
    return None


def _drop_dependent_frames(frames: IndexedFrames) -> IndexedFrames:
    """Omit frames that are predicted from a damaged or lost one, up to the next keyframe."""
    is_damaged, expected_index = False, 0
    for index, frame in frames:
        if frame.key_frame:
            is_damaged = frame.is_corrupt
        elif index > expected_index or (frame.is_corrupt and frame.pict_type != PictureType.B):
            is_damaged = True
        expected_index = index + 1
        if not is_damaged:
            yield index, frame


def _get_luma(frame: VideoFrame) -> GreyImage:
    """Return the luma, as a view of the decoder's plane if possible. It is uint16 above 8 bits."""
    luma, *others = frame.format.components
    if luma.bits > 8 and not frame.format.is_bayer:
        return frame.to_ndarray(format="gray16le")
    is_luma8 = luma.is_luma and luma.bits == 8 and not frame.format.has_palette
    if not is_luma8 or any(other.plane == 0 for other in others) or frame.planes[0].line_size < 0:
        return frame.to_ndarray(format="gray")
    rows: GreyImage = np.asarray(frame.planes[0], np.uint8).reshape(-1, frame.planes[0].line_size)
    rows.flags.writeable = False  # The decoder may predict later frames from this buffer.
    return rows[: frame.height, : frame.width]
