"""A DINOv2 checkpoint with random weights, small enough for tests and archives."""

import json

import numpy as np
from safetensors.numpy import save_file

from microlake.microstructure.texture.backbone import TILE_PATCHES

WIDTH, HEAD_COUNT = 16, 2
CONFIG = {
    "model_type": "dinov2",
    "patch_size": 14,
    "num_attention_heads": HEAD_COUNT,
    "layer_norm_eps": 1e-6,
}


def create_random_weights():
    """Return the weights of eight narrow layers, with the tensor names of the published model."""
    rng = np.random.default_rng(0)
    matrix_shapes = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14)}
    weights = {
        "embeddings.cls_token": rng.normal(size=(1, 1, WIDTH)),
        "embeddings.position_embeddings": rng.normal(0, 0.3, (1, 1 + TILE_PATCHES**2, WIDTH)),
    }
    norm_names = ["layernorm"]
    for layer in (f"encoder.layer.{index}" for index in range(8)):
        for role in ("attention.query", "attention.key", "attention.value", "output.dense"):
            matrix_shapes[f"{layer}.attention.{role}"] = (WIDTH, WIDTH)
        matrix_shapes |= {f"{layer}.mlp.fc1": (32, WIDTH), f"{layer}.mlp.fc2": (WIDTH, 32)}
        weights |= {f"{layer}.layer_scale{i}.lambda1": rng.uniform(0.2, 0.6, WIDTH) for i in (1, 2)}
        norm_names += [f"{layer}.norm1", f"{layer}.norm2"]
    for name, shape in matrix_shapes.items():
        weights[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = rng.normal(0, 0.2, shape[0])
    for name in norm_names:
        weights[f"{name}.weight"], weights[f"{name}.bias"] = rng.normal([[1], [0]], 0.2, (2, WIDTH))
    return {name: value.astype(np.float32) for name, value in weights.items()}


WEIGHTS = create_random_weights()


def write_checkpoint(directory):
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(CONFIG))
    save_file(WEIGHTS, directory / "model.safetensors")
    return directory
