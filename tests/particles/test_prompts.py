import numpy as np
import pytest

from microlake.arrays import UNLABELLED
from microlake.particles.prompts import derive_prompt, is_complete_outline


def test_outline_prompt_describes_the_largest_region():
    mask = np.zeros((40, 60), np.uint8)
    mask[10:20, 30:50] = mask[2:5, 2:5] = 1
    mask[35:] = UNLABELLED
    assert is_complete_outline(mask)
    expected = (7, 40, 15, np.sqrt(4 * 200 / np.pi))
    assert derive_prompt(mask, 7, is_outline=True) == pytest.approx(expected)


def test_scribble_prompt_is_a_point_on_the_stroke():
    mask = np.full((40, 60), UNLABELLED, np.uint8)
    mask[10, 10:40] = mask[10:30, 10] = 1
    assert not is_complete_outline(mask)
    prompt = derive_prompt(mask, 0, is_outline=False)
    assert (mask[int(prompt.y_px), int(prompt.x_px)], prompt.diameter_px) == (1, None)


def test_mask_without_a_particle_has_no_prompt_and_is_complete_only_if_fully_labelled():
    mask = np.zeros((40, 60), np.uint8)
    assert derive_prompt(mask, 0, is_outline=True) is None
    assert is_complete_outline(mask)
    mask[0, 0] = UNLABELLED
    assert not is_complete_outline(mask)
