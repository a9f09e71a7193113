"""The first layers of a pretrained DINOv2 (Oquab et al. 2023), rebuilt as an ONNX graph."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from microlake.arrays import Floats
from microlake.errors import UsageError
from microlake.microstructure.texture.backbone import (
    OUTPUT_LAYERS,
    PATCH_PX,
    TILE_PATCHES,
    Backbone,
)

# Seven-bit weights cannot overflow the 8-bit arithmetic of processors without VNNI.
_MAX_WEIGHT = 63
_DOMAIN = "com.microsoft"


@lru_cache(maxsize=1)
def load_backbone(name: str) -> Backbone:
    """Build the backbone from `name`, a Hugging Face repository or a local directory."""
    try:
        config = json.loads(_fetch_file(name, "config.json").read_bytes())
        if (config.get("model_type"), config.get("patch_size")) != ("dinov2", PATCH_PX):
            raise ValueError(f"config.json must have model_type dinov2 and patch_size {PATCH_PX}")
        weights = load_file(_fetch_file(name, "model.safetensors"))
        return Backbone(_GraphBuilder(weights, config).build_graph())
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"The pretrained model '{name}' cannot be used: {cause.rstrip('.')}. Set "
            "microstructure.backbone to a directory with DINOv2's config.json and "
            "model.safetensors, or disable it: --set microstructure.backbone=null"
        ) from error


def _fetch_file(name: str, filename: str) -> Path:
    directory = Path(name).expanduser()
    if directory.is_dir() or directory.is_absolute() or name.startswith("."):
        return directory / filename
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A cached file is not revalidated, so that only the first training needs the network.
    if isinstance(cached_path := try_to_load_from_cache(name, filename), str):
        return Path(cached_path)
    try:
        return Path(hf_hub_download(name, filename))
    except Exception as error:  # The client propagates the errors of its HTTP library.
        raise OSError(error) from error


class _GraphBuilder:
    """Each `add_` method appends nodes and returns the name of their output tensor."""

    def __init__(self, weights: dict[str, NDArray[Any]], config: dict[str, Any]) -> None:
        self.weights = {name: value.astype(np.float32) for name, value in weights.items()}
        self.config = config
        self.nodes: list[dict[str, Any]] = []
        self.constants: dict[str, NDArray[Any]] = {}

    def build_graph(self) -> bytes:
        from onnx import TensorProto, helper, numpy_helper

        tokens, layer_outputs = self.add_embedding(), []
        for layer in range(max(OUTPUT_LAYERS)):
            tokens = self.add_block(tokens, f"encoder.layer.{layer}")
            if layer + 1 in OUTPUT_LAYERS:
                layer_outputs.append(self.add_layer_norm(tokens, "layernorm"))
        inputs = [
            helper.make_tensor_value_info("patches", TensorProto.FLOAT, [1, "n", PATCH_PX**2]),
            helper.make_tensor_value_info("places", TensorProto.INT64, ["n"]),
        ]
        features = self.add_node("Concat", *layer_outputs, axis=2)
        width = len(layer_outputs) * len(self.weights["layernorm.bias"])
        output = helper.make_tensor_value_info(features, TensorProto.FLOAT, [1, "tokens", width])
        nodes = [helper.make_node(**node) for node in self.nodes]
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items()]
        graph = helper.make_graph(nodes, "dinov2", inputs, [output], constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return bytes(model.SerializeToString())

    def add_node(
        self, operator: str, *inputs: str | NDArray[Any], **attributes: str | float
    ) -> str:
        names = [x if isinstance(x, str) else self.add_constant(x) for x in inputs]
        output = f"node{len(self.nodes)}"
        self.nodes.append({"op_type": operator, "inputs": names, "outputs": [output], **attributes})
        return output

    def add_constant(self, value: NDArray[Any]) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = value
        return name

    def add_embedding(self) -> str:
        """Add the class token and the patch tokens. Kernels are summed over RGB for grey input."""
        kernels = self.weights["embeddings.patch_embeddings.projection.weight"].sum(axis=1)
        bias = self.weights["embeddings.patch_embeddings.projection.bias"]
        positions = self.weights["embeddings.position_embeddings"][0]
        patches = self.add_node("MatMul", "patches", kernels.reshape(len(kernels), -1).T)
        offsets = self.add_node("Gather", _resize_embeddings(positions[1:]) + bias, "places")
        class_token = self.weights["embeddings.cls_token"] + positions[0]
        return self.add_node("Concat", class_token, self.add_node("Add", patches, offsets), axis=1)

    def add_block(self, tokens: str, name: str) -> str:
        normalised = self.add_layer_norm(tokens, f"{name}.norm1")
        roles = ("query", "key", "value")
        attended = self.add_node(
            "MultiHeadAttention",
            *[self.add_dense(normalised, f"{name}.attention.attention.{role}") for role in roles],
            num_heads=self.config["num_attention_heads"],
            domain=_DOMAIN,
        )
        attention_gain, mlp_gain = (self.weights[f"{name}.layer_scale{i}.lambda1"] for i in (1, 2))
        update = self.add_dense(attended, f"{name}.attention.output.dense", attention_gain)
        tokens = self.add_node("Add", tokens, update)
        hidden = self.add_dense(self.add_layer_norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1")
        update = self.add_dense(self.add_node("Gelu", hidden), f"{name}.mlp.fc2", mlp_gain)
        return self.add_node("Add", tokens, update)

    def add_layer_norm(self, tokens: str, name: str) -> str:
        gain, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        epsilon = self.config["layer_norm_eps"]
        return self.add_node("LayerNormalization", tokens, gain, bias, epsilon=epsilon)

    def add_dense(self, tokens: str, name: str, gain: Floats | float = 1.0) -> str:
        """Add a linear layer quantised to int8, which halves the inference time."""
        matrix, bias = self.weights[f"{name}.weight"].T * gain, self.weights[f"{name}.bias"] * gain
        scale = np.abs(matrix).max(axis=0) / _MAX_WEIGHT + 1e-12
        quantised = np.round(matrix / scale).astype(np.int8), scale, np.zeros(len(scale), np.int8)
        return self.add_node("DynamicQuantizeMatMul", tokens, *quantised, bias, domain=_DOMAIN)


def _resize_embeddings(positions: Floats) -> Floats:
    """Resample position embeddings (positions, width) from their square grid to a tile's grid."""
    side = round(len(positions) ** 0.5)
    planes, size = positions.T.reshape(-1, side, side), (TILE_PATCHES, TILE_PATCHES)
    resized = [cv2.resize(plane, size, interpolation=cv2.INTER_CUBIC).ravel() for plane in planes]
    return np.stack(resized, axis=1)
