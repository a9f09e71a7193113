import pytest

from microlake.evaluation import Example
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.training import train_model
from microlake.simulate.micrographs import simulate_micrograph


@pytest.fixture(scope="session")
def phase_examples():
    """Three simulated fields of three specimens, at 0.2 µm per pixel."""
    fields = [simulate_micrograph((224, 288), 0.25 + 0.2 * seed, seed) for seed in range(3)]
    return [
        Example(f"field{index}.png", f"specimen{index}", image, truth, pixel_size_um=0.2)
        for index, (image, truth) in enumerate(fields)
    ]


@pytest.fixture(scope="session")
def phase_training(phase_examples):
    """The model, evaluation and progress values of the default recipe without a backbone."""
    progress_values = []
    recipe = PhaseRecipe(backbone=None)
    return *train_model(
        phase_examples, ["martensite", "bainite"], recipe, progress_values.append
    ), progress_values


@pytest.fixture(scope="session")
def phase_model(phase_training):
    return phase_training[0]
