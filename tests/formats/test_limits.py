"""Files that exceed the limits or refer to other files, and disk errors."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xlsxwriter
from PIL import Image

from microlake.errors import BadFileError, MicrolakeError
from microlake.formats import limits
from microlake.formats.labels.reader import LabelRejection, Target, read_labels
from microlake.formats.media.registry import open_media
from microlake.formats.sheets.reader import read_sheet


@pytest.mark.parametrize("name", ["a.avi", "a.tif", "labels/a.png", "labels/a.zip"])
def test_disk_error_is_not_reported_as_a_bad_file(name, tmp_path):
    def read_missing_file():
        if name.startswith("labels"):
            return list(read_labels({name: tmp_path / "missing"}, {}, None, None))
        return open_media([tmp_path / "missing"], name)

    with pytest.raises(FileNotFoundError):
        read_missing_file()


def test_image_path_in_a_label_is_not_opened(tmp_path):
    Image.new("L", (9, 8)).save(tmp_path / "outside.png")
    document = {"shapes": [], "imagePath": str(tmp_path / "outside.png")}
    (tmp_path / "x").write_text(json.dumps(document))
    targets = {"a.png": Target(8, 9, None)}
    (result,) = read_labels({"labels/x.json": tmp_path / "x"}, targets, None, None)
    assert isinstance(result, LabelRejection)


def test_file_above_max_frames_is_rejected(
    video_factory, frames_factory, media_factory, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_FRAMES", 5)
    frames = frames_factory(6)
    tifffile.imwrite(tmp_path / "a.tif", np.array(frames))
    for path in (video_factory("a.avi", frames, "mjpeg", "yuvj420p"), tmp_path / "a.tif"):
        with pytest.raises(BadFileError, match="limit of 5 frames"):
            media_factory(path).read_timeline()


def write_oversized_files(directory, video_path):
    """Write small files that declare sizes far above the limits."""
    png_path = directory / "huge.png"
    Image.new("L", (4, 4)).save(png_path)
    data = bytearray(png_path.read_bytes())
    struct.pack_into(">II", data, 16, 60_000, 60_000)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    png_path.write_bytes(data)
    (directory / "label.png").write_bytes(data)
    tifffile.imwrite(directory / "huge.tif", np.zeros((4, 4), np.uint8), metadata=None)
    with tifffile.TiffFile(directory / "huge.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[tag].overwrite(60_000)
    description = "ImageJ=1.54f\nimages=2000000000\n"
    tifffile.imwrite(directory / "long.tif", np.zeros((4, 4), np.uint8), description=description)
    real_size, huge_size = struct.pack(">BHH", 8, 48, 66), struct.pack(">BHH", 8, 16_000, 16_000)
    (directory / "huge.avi").write_bytes(video_path.read_bytes().replace(real_size, huge_size))
    with zipfile.ZipFile(directory / "label.zip", "w") as archive:
        archive.writestr("a.roi", b"Iout")
        archive.filelist[0].file_size = 2_000_000_000
    (directory / "samples.csv").write_text("file\n" + "a.png\n" * 3_000_000)
    with xlsxwriter.Workbook(directory / "samples.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "file")
        sheet.write("XFD1000000", "stray")


def print_errors_under_resource_limits(directory):
    """Read each file in `directory` with 20 s of CPU and 400 MB. This runs in a subprocess."""
    import resource

    import av  # noqa: F401  (its libraries must not count towards the memory limit)

    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 400_000_000,) * 2)
    for path in sorted(directory.iterdir()):
        try:
            if path.stem == "samples":
                read_sheet(path, path.name, [])
            elif path.stem == "label":
                print(next(read_labels({f"labels/{path.name}": path}, {}, None, None)).reason)
            else:
                list(open_media([path], path.name).iter_frames())
        except MicrolakeError as error:
            print(error)


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory use from /proc")
def test_oversized_files_are_rejected_in_bounded_time_and_memory(
    tmp_path, video_factory, frames_factory
):
    directory = tmp_path / "oversized"
    directory.mkdir()
    write_oversized_files(directory, video_factory("a.avi", frames_factory(2), "mjpeg", "yuvj420p"))
    process = subprocess.run([sys.executable, __file__, directory], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for path, line in zip(sorted(directory.iterdir()), process.stdout.splitlines(), strict=True):
        assert path.name in line
        assert "limit" in line


if __name__ == "__main__":
    print_errors_under_resource_limits(Path(sys.argv[1]))
