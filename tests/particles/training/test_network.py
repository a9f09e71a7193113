import random
from pathlib import Path

import keras
import numpy as np
import pytest
from ruamel.yaml import YAML

from microlake.errors import MicrolakeError
from microlake.particles.model import DerivedSettings, ParticleModel
from microlake.particles.recipe import ParticleRecipe
from microlake.particles.training.network import build_network, use_dtype_policy
from microlake.particles.training.onnx_export import export_graph, load_weights

TINY_SIZE = {"depth": 2, "width": 4, "input_px": 32}


@pytest.mark.parametrize("method", ["default", "atunet", "unet"])
def test_onnx_output_matches_keras(method, starter):
    recipe = starter.recipe if method == "default" else ParticleRecipe(method=method, **TINY_SIZE)
    network = build_network(recipe)
    if method == "default":
        load_weights(network, starter.graph)
    image = np.random.default_rng(0).normal(size=(network.input_shape[-1], 48, 80)).astype("f4")
    logits = network(image.transpose(1, 2, 0)[None]).numpy()[0].transpose(2, 0, 1)
    probability = ParticleModel(recipe, DerivedSettings(), export_graph(network)).predictor(image)
    np.testing.assert_allclose(probability, 1 / (1 + np.exp(-logits)), atol=1e-5)
    assert np.ptp(probability) > 1e-3


def test_paper_preset_has_two_million_weights():
    preset = YAML(typ="safe").load(
        Path(__file__).parents[3] / "configs/microlake_configs/paper.yaml"
    )
    network = build_network(ParticleRecipe(**preset["particles"]))
    assert network.count_params() == pytest.approx(2.0e6, rel=0.03)


def test_initial_weights_depend_only_on_the_recipe_seed():
    def build_graph(seed):
        random.random()  # Advance the caller's generator, which must have no effect.
        return export_graph(build_network(ParticleRecipe(seed=seed, **TINY_SIZE)))

    assert build_graph(1) == build_graph(1) != build_graph(2)


def test_other_keras_backend_is_rejected(monkeypatch):
    monkeypatch.setattr(keras.config, "backend", lambda: "jax")
    with pytest.raises(MicrolakeError, match=r"jax backend.*KERAS_BACKEND=tensorflow"):
        build_network(ParticleRecipe())


def test_dtype_policy_is_restored():
    with use_dtype_policy("mixed_bfloat16"):
        assert keras.layers.ReLU().compute_dtype == "bfloat16"
    assert keras.layers.ReLU().compute_dtype == "float32"
