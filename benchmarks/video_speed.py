"""Time `microlake run` on a long video, against the paper's network in a plain Keras loop.

    python benchmarks/video_speed.py

The video is simulated: 1,398 frames of 1024 px. The model is the starter, whose network is that of
every fine-tuned model. Fixed start-up is the time of the same run on its first 10 frames.
"""

import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
from harness import (
    Timing,
    add_video,
    get_median,
    get_size_bytes,
    print_row,
    time_run,
    use_temporary_workspace,
)

from microlake.arrays import GreyImage
from microlake.formats.media.registry import open_media
from microlake.formats.media.tiff import write_stack

FRAME_COUNT = 1398
# Prints the seconds per frame over 100 frames, excluding imports and 5 warm-up frames.
_KERAS_LOOP_SCRIPT = """
import itertools, sys, time
import microlake, av, cv2
from microlake.particles.training.network import build_network
from microlake.particles.recipe import ParticleRecipe
network = build_network(ParticleRecipe(method="atunet", input_px=512, depth=4, width=16))
for index, frame in enumerate(itertools.islice(av.open(sys.argv[1]).decode(video=0), 105)):
    if index == 5:
        start = time.perf_counter()
    image = cv2.resize(frame.to_ndarray(format="gray"), (512, 512), interpolation=cv2.INTER_AREA)
    area = (network.predict_on_batch(image[None, :, :, None].astype("float32") / 255) > 0).sum()
print((time.perf_counter() - start) / 100)
"""


def time_new_video(study_directory: Path, video: Path) -> Timing:
    """Move `video` into `study_directory`, and time the run in the initialized workspace."""
    video.rename(study_directory / video.name)
    os.sync()
    return time_run(study_directory)


def remux_video(
    video: Path, output_path: Path, repeat_count: int = 1, max_frames: int | None = None
) -> Path:
    """Copy each packet `repeat_count` times, which simulates a higher capture rate."""
    with av.open(video) as source, av.open(output_path, "w") as output:
        # A unique title changes the content hash, so the copy is ingested and measured again.
        output.metadata["title"] = str(output_path)
        stream = output.add_stream_from_template(source.streams.video[0])
        timestamps = itertools.count()
        for packet in itertools.islice(source.demux(video=0), max_frames):
            for _ in range(repeat_count if packet.size else 0):
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base, copy.is_keyframe = stream, packet.time_base, True
                copy.pts = copy.dts = next(timestamps)
                output.mux(copy)
    return output_path


def read_frames(video: Path) -> Iterator[GreyImage]:
    return (image for image in open_media([video], video.name).iter_frames() if image is not None)


def write_h264(path: Path, frames: Iterator[GreyImage]) -> None:
    """Encode `frames` at a quality that preserves the noise, as a recorder would."""
    with av.open(path, "w") as output:
        stream = output.add_stream("h264", 1, {"crf": "18", "preset": "veryfast"})
        stream.codec_context.height = stream.codec_context.width = 1024
        for image in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image.copy(), format="gray")))
        output.mux(stream.encode())


def time_median_run(root: Path, video: Path) -> Timing:
    """Return the median of three runs, each on a copy of `video` in a separate study."""
    timings = []
    for index in range(3):
        (study_directory := root / f"study-{video.stem}-{index}").mkdir()
        shutil.copy(video.with_name("study.yaml"), study_directory)
        copy = remux_video(video, video.with_name(f"{study_directory.name}.avi"))
        timings.append(time_new_video(study_directory, copy))
    return get_median(timings)


def main(root: Path) -> None:
    study_directory, staging = root / "study", root / "staging"
    add_video(study_directory, 10, 1024, 900)
    time_run(study_directory)
    video = add_video(staging, FRAME_COUNT, 1024, 901)
    command = [sys.executable, "-c", _KERAS_LOOP_SCRIPT, str(video)]
    frame_time_s = float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    keras_timing = print_row("The paper's network, Keras loop", Timing(FRAME_COUNT * frame_time_s))

    short_video = remux_video(video, staging / "first.avi", max_frames=10)
    startup = print_row("`run`, 10 frames", time_median_run(root, short_video))
    total = print_row("`run`, MJPEG", time_median_run(root, video))
    net_timing = Timing(total.duration_s - startup.duration_s)
    print_row("The Keras loop", keras_timing, total, "the whole run")
    print_row("The Keras loop", keras_timing, net_timing, "the run less its start-up")
    input_bytes = sum(map(get_size_bytes, root.glob("study*")))
    storage_ratio = get_size_bytes(root / "home" / "lake") / input_bytes

    write_h264(staging / "h264.mp4", read_frames(video))
    write_stack(staging / "stack.tif", read_frames(video), FRAME_COUNT, None, 1)
    (staging / "stills").mkdir()
    for index, image in enumerate(read_frames(video)):
        cv2.imwrite(str(staging / "stills" / f"f{index}.png"), image)
    for label, name in (
        ("H.264", "h264.mp4"),
        ("compressed TIFF stack", "stack.tif"),
        ("folder of PNG", "stills"),
    ):
        timing = time_new_video(study_directory, staging / name)
        print_row(f"`run`, {label}", timing, total, "MJPEG")

    (root / "long").mkdir()
    long_video = remux_video(video, staging / "long.avi", repeat_count=10)
    timing = time_new_video(root / "long", long_video)
    print_row(f"`run`, {10 * FRAME_COUNT:,} frames", timing, total, "MJPEG")
    print(f"\nThe lake held {storage_ratio:.3f} times the bytes of its MJPEG videos.")


if __name__ == "__main__":
    with use_temporary_workspace() as root:
        main(root)
