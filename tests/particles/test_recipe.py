import subprocess
import sys

import pytest
from pydantic import ValidationError

from microlake.particles.recipe import ParticleRecipe


def test_step_count_grows_with_the_label_count_up_to_three_times():
    recipe = ParticleRecipe(steps=10)
    assert [recipe.compute_step_count(count) for count in (1, 100, 250, 9000)] == [10, 10, 25, 30]


def test_input_size_must_be_a_multiple_of_the_total_stride():
    with pytest.raises(ValidationError, match="multiple of 16"):
        ParticleRecipe(input_px=100)


def test_modules_that_planning_imports_load_neither_cv2_nor_scipy():
    script = (
        "import sys; from microlake.particles import outlines, prompts, recipe;"
        "assert not {'cv2', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
