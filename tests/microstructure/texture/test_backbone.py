import shutil

import numpy as np
import pytest
from scipy.special import erf, softmax

from microlake.errors import UsageError
from microlake.evaluation import Example
from microlake.microstructure.fields import classify_field
from microlake.microstructure.model import load_model
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.texture.backbone import TILE_PATCHES
from microlake.microstructure.texture.dinov2 import load_backbone
from microlake.microstructure.training import train_model

from tiny_dinov2 import HEAD_COUNT, WEIGHTS, WIDTH, write_checkpoint


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "dinov2")


def apply_dense(x, name):
    matrix = WEIGHTS[f"{name}.weight"]
    return x @ matrix.reshape(len(matrix), -1).T + WEIGHTS[f"{name}.bias"]


def apply_layer_norm(x, name):
    normalised = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    return normalised * WEIGHTS[f"{name}.weight"] + WEIGHTS[f"{name}.bias"]


def apply_block(x, name):
    query, key, value = (
        apply_dense(apply_layer_norm(x, f"{name}.norm1"), f"{name}.attention.attention.{role}")
        .reshape(len(x), HEAD_COUNT, -1)
        .swapaxes(0, 1)
        for role in ("query", "key", "value")
    )
    attended = softmax(query @ key.swapaxes(1, 2) / np.sqrt(WIDTH / HEAD_COUNT), axis=2) @ value
    update = apply_dense(np.hstack(attended), f"{name}.attention.output.dense")
    x = x + WEIGHTS[f"{name}.layer_scale1.lambda1"] * update
    hidden = apply_dense(apply_layer_norm(x, f"{name}.norm2"), f"{name}.mlp.fc1")
    update = apply_dense(hidden * (1 + erf(hidden / np.sqrt(2))) / 2, f"{name}.mlp.fc2")
    return x + WEIGHTS[f"{name}.layer_scale2.lambda1"] * update


def test_graph_matches_a_numpy_vision_transformer(checkpoint):
    image = np.random.default_rng(1).normal(size=(3 * 14, 5 * 14)).astype(np.float32)
    patches = 0.8 * image.reshape(3, 14, 5, 14).swapaxes(1, 2).reshape(15, -1)
    positions = WEIGHTS["embeddings.position_embeddings"][0]
    x = apply_dense(np.tile(patches, 3), "embeddings.patch_embeddings.projection")
    x += positions[1:].reshape(TILE_PATCHES, TILE_PATCHES, -1)[:3, :5].reshape(15, -1)
    x, layers = np.vstack([WEIGHTS["embeddings.cls_token"][0] + positions[0], x]), []
    for index in range(8):
        x = apply_block(x, f"encoder.layer.{index}")
        layers.append(apply_layer_norm(x[1:], "layernorm").reshape(3, 5, -1))
    actual = load_backbone(str(checkpoint)).extract_features(image, (3, 5))
    assert np.abs(actual - np.stack(layers[3::2], axis=2)).mean() < 0.02


def test_tile_features_are_stitched_at_the_correct_position(checkpoint):
    backbone, image = load_backbone(str(checkpoint)), np.zeros((30 * 14, 50 * 14), np.float32)
    baseline = backbone.extract_features(image, (30, 50))
    image[17 * 14 : 18 * 14, 40 * 14 : 41 * 14] = 3
    change = np.abs(backbone.extract_features(image, (30, 50)) - baseline).sum(axis=(2, 3))
    assert np.unravel_index(change.argmax(), change.shape) == (17, 40)


def test_saved_model_contains_its_backbone(checkpoint, phase_examples, tmp_path):
    examples = [Example(e.source, e.group, e.image[:112], e.mask[:112]) for e in phase_examples[1:]]
    model, _ = train_model(examples, ["a", "b"], PhaseRecipe(backbone=str(checkpoint)))
    model.save(tmp_path / "model")
    shutil.rmtree(checkpoint)
    load_backbone.cache_clear()
    result = classify_field(phase_examples[0].image, load_model(tmp_path / "model"))
    assert np.array_equal(
        result.phase_map, classify_field(phase_examples[0].image, model).phase_map
    )
    assert (result.phase_map == phase_examples[0].mask).mean() > 0.85


@pytest.mark.parametrize(
    "corrupt_checkpoint",
    [
        shutil.rmtree,
        lambda directory: (directory / "model.safetensors").write_bytes(b"truncated"),
        lambda directory: (directory / "config.json").write_text('{"model_type": "resnet"}'),
    ],
)
def test_invalid_checkpoint_error_suggests_disabling_the_backbone(checkpoint, corrupt_checkpoint):
    corrupt_checkpoint(checkpoint)
    with pytest.raises(UsageError, match=r"microstructure\.backbone=null"):
        load_backbone(str(checkpoint))


def test_offline_hub_error_suggests_disabling_the_backbone(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    load_backbone.cache_clear()
    with pytest.raises(UsageError, match=r"dinov2-small.*microstructure\.backbone=null"):
        load_backbone(PhaseRecipe().backbone)
