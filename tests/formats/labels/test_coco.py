import numpy as np
import pytest
from pycocotools import mask as coco_mask

from microlake.errors import BadFileError
from microlake.formats.labels.coco import read_coco


def read_rle_shape(counts, size):
    segmentation = {"size": size, "counts": counts}
    document = {
        "images": [{"id": 1, "file_name": "a.tif", "height": size[0], "width": size[1]}],
        "categories": [{"id": 7, "name": "particle"}],
        "annotations": [{"image_id": 1, "category_id": 7, "segmentation": segmentation}],
    }
    return read_coco(document)[0].shapes[0]


@pytest.mark.parametrize("density", [0, 0.001, 0.5, 0.999, 1])
def test_masks_encoded_by_pycocotools_are_decoded(density):
    expected = np.random.default_rng(0).random((130, 170)) < density
    counts = coco_mask.encode(np.asfortranarray(expected, np.uint8))["counts"].decode()
    shape = read_rle_shape(counts, expected.shape)
    assert np.array_equal(shape.rasterize(expected.shape), expected)


@pytest.mark.parametrize(
    "counts", ["", "55", "5O5", "5o", "o" * 100, "oooooooo7", [], [5, 5], [1205, -5], [0, 10**18]]
)
def test_malformed_run_lengths_are_rejected(counts):
    with pytest.raises(ValueError, match="run lengths"):
        read_rle_shape(counts, (30, 40))


def test_an_oversized_mask_is_rejected_before_allocation():
    with pytest.raises(BadFileError, match="limit"):
        read_rle_shape([0, 10**12], (10**6, 10**6))
