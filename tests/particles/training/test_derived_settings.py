import pytest

from microlake.evaluation import Example
from microlake.particles.training.derived_settings import derive_settings
from microlake.particles.training.samples import TrainingImage


def test_position_prior_requires_20_stills_that_all_have_one_object(disc_mask):
    def derive_prior(circles_per_still):
        masks = [disc_mask((40, 80), circles) for circles in circles_per_still]
        examples = [Example("a", "a", mask, mask) for mask in masks]
        return derive_settings(examples, list(map(TrainingImage.from_example, examples))).solitary

    one_object, two_objects = [(20, 30, 12)], [(20, 30, 12), (60, 20, 12)]
    assert derive_prior([one_object] * 20)[:2] == pytest.approx((0.25, 0.75), abs=0.02)
    assert derive_prior([one_object] * 19) is None
    assert derive_prior([one_object] * 20 + [two_objects]) is None
