from dataclasses import replace

import numpy as np
import pytest

from microlake.analyses import ANALYSES
from microlake.errors import UsageError
from microlake.evaluation import Example
from microlake.formats.media.base import Plane
from microlake.formats.media.pixel_values import compute_chroma, render_plane
from microlake.microstructure.fields import classify_field
from microlake.microstructure.model import load_model
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.training import train_model
from microlake.simulate.micrographs import (
    simulate_grey_level_micrograph,
    simulate_tinted_micrograph,
)


def simulate_example(simulate, fraction, seed, gain=1):
    pixels, mask = simulate((160, 208), fraction, seed)
    plane = Plane((gain * pixels.astype(float)).clip(0, 255).astype(np.uint8))
    return Example(str(seed), str(seed), render_plane(plane), mask, chroma=compute_chroma(plane))


def classify_example(example, model):
    return classify_field(example.image, model, chroma=example.chroma)


def train_at_one_quarter(simulate, directory):
    examples = [simulate_example(simulate, 0.25, seed) for seed in range(2)]
    train_model(examples, ["first", "second"], PhaseRecipe(backbone=None))[0].save(directory)
    return load_model(directory)


@pytest.mark.parametrize("simulate", [simulate_grey_level_micrograph, simulate_tinted_micrograph])
def test_error_depends_on_neither_the_phase_fraction_nor_the_gain(simulate, tmp_path):
    model = train_at_one_quarter(simulate, tmp_path)
    for fraction, gain in [(0, 1), (0.05, 1), (0.5, 0.75), (0.5, 1.2), (0.9, 1), (1, 1)]:
        example = simulate_example(simulate, fraction, 9, gain)
        field = classify_example(example, model)
        assert field.fractions[1] == pytest.approx(example.mask.mean(), abs=0.03)
        assert field.flags == []


def test_field_of_other_colours_or_without_colour_is_flagged(tmp_path):
    model = train_at_one_quarter(simulate_tinted_micrograph, tmp_path)
    example = simulate_example(simulate_tinted_micrograph, 0.5, 9)
    shifted = classify_example(replace(example, chroma=example.chroma + 0.3), model)
    assert any("match none of the labelled phases" in flag for flag in shifted.flags)
    assert classify_example(replace(example, chroma=None), model).flags
    with pytest.raises(UsageError, match="trained on colour"):
        ANALYSES["microstructure"].segment_image(example.image, None, model)
