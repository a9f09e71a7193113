import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from microlake.errors import BadFileError
from microlake.formats.media import tiff_tags
from microlake.formats.media.tiff import write_stack

IMAGE = np.random.default_rng(1).integers(30, 200, (40, 65)).astype(np.uint8)
OME_SIZE_NM = {
    "PhysicalSizeX": 80,
    "PhysicalSizeXUnit": "nm",
    "PhysicalSizeY": 80,
    "PhysicalSizeYUnit": "nm",
}
IMAGEJ_DESCRIPTION = "ImageJ=1.54f\nunit=µm\n"


def build_imagej_options(unit, resolution=(4, 4), **metadata):
    return {"imagej": True, "resolution": resolution, "metadata": {"unit": unit, **metadata}}


@pytest.mark.parametrize(
    ("options", "size_um", "aspect"),
    [
        (build_imagej_options("\\u00B5m"), 0.25, 1),
        (build_imagej_options("micron", (2, 4)), 0.25, 2),
        (build_imagej_options("nm"), 0.00025, 1),
        (build_imagej_options("mm", (4000, 4), yunit="um"), 0.25, 1),
        (build_imagej_options("inch", (96, 96)), None, 1),
        (build_imagej_options("cm", (37.795, 37.795)), None, 1),
        (build_imagej_options("pixel"), None, 1),
        ({"resolution": (96, 96), "resolutionunit": "inch"}, None, 1),
        ({"description": IMAGEJ_DESCRIPTION.encode("latin-1"), "resolution": (4, 4)}, 0.25, 1),
        ({"description": IMAGEJ_DESCRIPTION.encode(), "resolution": (4, 4)}, 0.25, 1),
        ({"ome": True, "metadata": OME_SIZE_NM}, 0.08, 1),
        ({"ome": True, "metadata": {"PhysicalSizeX": 264.583}}, None, 1),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0, "PhysicalSizeY": 0}}, None, 1),
    ],
)
def test_pixel_size_from_tags(options, size_um, aspect, tmp_path, media_factory):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, **options)
    media = media_factory(tmp_path / "a.tif")
    assert (media.pixel_size_um, media.pixel_aspect) == pytest.approx((size_um, aspect))


@pytest.mark.parametrize(
    ("variant", "tags", "expected_s"),
    [
        ("imagej", {"finterval": 2, "tunit": "min"}, [0, 120, 240]),
        ("imagej", {"fps": 7}, [None] * 3),
        ("ome", {"TimeIncrement": 250, "TimeIncrementUnit": "ms"}, [0, 0.25, 0.5]),
        ("ome", {"TimeIncrement": 1, "Plane": {"DeltaT": [5, 6, 9]}}, [0, 1, 4]),
    ],
)
def test_frame_times_from_tags(variant, tags, expected_s, tmp_path, media_factory):
    metadata = {"axes": "TYX", **tags}
    tifffile.imwrite(
        tmp_path / "a.tif", np.array([IMAGE] * 3), metadata=metadata, **{variant: True}
    )
    assert media_factory(tmp_path / "a.tif").read_timeline().time_s == expected_s


@pytest.mark.parametrize(
    ("variant", "axes"), [("imagej", "TCYX"), ("ome", "TCYX"), ("ome", "CTYX")]
)
def test_channels_are_not_frames(variant, axes, tmp_path, media_factory):
    frames = np.array([[IMAGE + index, 0 * IMAGE] for index in range(5)])
    planes = frames if axes == "TCYX" else frames.swapaxes(0, 1)
    tifffile.imwrite(tmp_path / "a.tif", planes, metadata={"axes": axes}, **{variant: True})
    media = media_factory(tmp_path / "a.tif")
    assert np.array_equal(list(media.iter_frames()), frames[:, 0])
    assert "2 channels" in media.read_timeline().notes[0]


def test_hyperstack_with_slices_and_time_is_rejected(tmp_path, media_factory):
    hyperstack = np.zeros((4, 2, 8, 9), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", hyperstack, imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(BadFileError, match="several slices"):
        media_factory(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("name", "size_um", "height", "bar_rows"),
    [
        ("tescan_example_sem1.tif", 2.5012, 888, 120),
        ("FEI-Helios-Ebeam-8bits.tif", 3.3724, 471, 29),
        ("test_tiff_Zeiss_SEM_512pix.tif", 0.01165, 384, 0),
        ("test_loading_image_saved_with_imageJ.tif", 0.16867, 68, 0),
        ("test_loading_image_saved_with_imageJ_no_scale.tif", None, 68, 0),
        ("optical_Zeiss_AxioVision_RGB.tif", None, 10, 0),
    ],
)
def test_real_stills(name, size_um, height, bar_rows, shared_data, media_factory):
    media = media_factory(shared_data / "formats" / "images" / name)
    assert media.pixel_size_um == (size_um and pytest.approx(size_um, rel=1e-4))
    assert (len(media.read_still()), media.data_bar_rows, media.pixel_aspect) == (
        height,
        bar_rows,
        1,
    )


@pytest.mark.parametrize("frame_count", [1, 3, 7])
def test_written_stack_keeps_its_calibration(frame_count, tmp_path, media_factory):
    masks = np.random.default_rng(8).random((frame_count, 20, 31)) > 0.5
    write_stack(tmp_path / "a.tif", iter(masks), frame_count, 3.6, 2.5)
    media = media_factory(tmp_path / "a.tif")
    assert media.pixel_size_um == pytest.approx(3.6)
    assert media.read_timeline().time_s == pytest.approx(np.arange(frame_count) * 2.5)
    assert np.array_equal(list(media.iter_frames()), masks * 255)


def test_tifffile_log_is_muted_only_during_reads(tmp_path, media_factory, caplog):
    tifffile.imwrite(
        path := tmp_path / "a.tif", np.array([IMAGE] * 9), imagej=True, metadata={"axes": "TYX"}
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert len(list(media_factory(path).iter_frames())) == 4
    assert caplog.records == logging.getLogger("tifffile").filters == []
    with tifffile.TiffFile(path) as tiff:
        list(tiff.pages)
    assert caplog.records


def test_tifffile_log_of_other_threads_is_kept(tmp_path, media_factory, caplog, monkeypatch):
    logger = logging.getLogger("tifffile")

    def log_from_both_threads(tiff):
        logger.error("reader")
        executor.submit(logger.error, "caller").result()

    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    monkeypatch.setattr(tiff_tags, "read_calibration", log_from_both_threads)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()  # Starts the thread.
        media_factory(tmp_path / "a.tif")
    assert caplog.messages == ["caller"]
