"""Keras networks as ONNX graphs, which run without TensorFlow and contain no code."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

if TYPE_CHECKING:
    import keras

# From Keras's kernel axes to ONNX's, for transposed convolutions too.
_ONNX_AXES = (3, 2, 0, 1)
_OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "Add": ("Add", {}),
    "AveragePooling2D": ("AveragePool", {"kernel_shape": [1, 1], "strides": [2, 2]}),
    "Concatenate": ("Concat", {"axis": 1}),
    "Conv2D": ("Conv", {}),
    "Conv2DTranspose": ("ConvTranspose", {}),
    "Dropout": ("Identity", {}),
    "MaxPooling2D": ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]}),
    "Multiply": ("Mul", {}),
    "ReLU": ("Relu", {}),
    "UpSampling2D": ("Resize", {"mode": "nearest"}),
}
_ACTIVATIONS = {"linear": "Identity", "relu": "Relu", "sigmoid": "Sigmoid"}


def export_graph(network: keras.Model) -> bytes:
    """Return a graph from images (n, channels, rows, columns) to probabilities in that order."""
    # Keras's names depend on what else the process has built.
    names = {id(layer.output): f"t{index}" for index, layer in enumerate(network.layers)}
    names |= {id(weight): f"w{index}" for index, weight in enumerate(network.weights)}
    nodes = [node for layer in network.layers[1:] for node in _convert_layer(layer, names)]
    nodes.append(helper.make_node("Sigmoid", [nodes[-1].output[0]], ["probability"]))
    weights = (w.transpose(_ONNX_AXES) if w.ndim == 4 else w for w in network.get_weights())
    constants = [numpy_helper.from_array(w, f"w{index}") for index, w in enumerate(weights)]
    constants.append(numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32), "double"))
    inputs, outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ("n", shape[-1], "rows", "columns"))
        for name, shape in (("t0", network.input_shape), ("probability", network.output_shape))
    )
    graph = helper.make_graph(nodes, "particles", [inputs], [outputs], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def load_weights(network: keras.Model, graph: bytes) -> None:
    """Copy the weights of `graph` to `network`, which must have the same architecture."""
    *constants, _ = onnx.load_from_string(graph).graph.initializer
    weights, axes = map(numpy_helper.to_array, constants), np.argsort(_ONNX_AXES)
    network.set_weights([w.transpose(axes) if w.ndim == 4 else w for w in weights])


def interpolate_weights(start_graph: bytes, end_graph: bytes, fraction: float) -> bytes:
    """Blend two graphs of one architecture. A `fraction` of 0 gives `start_graph`."""
    model, end_model = onnx.load_from_string(start_graph), onnx.load_from_string(end_graph)
    for tensor, target in zip(model.graph.initializer, end_model.graph.initializer, strict=True):
        start, end = numpy_helper.to_array(tensor), numpy_helper.to_array(target)
        tensor.CopyFrom(numpy_helper.from_array(start + fraction * (end - start), tensor.name))
    return bytes(model.SerializeToString())


def _convert_layer(layer: keras.Layer, names: dict[int, str]) -> Iterator[onnx.NodeProto]:
    operator, options = _OPERATORS[type(layer).__name__]
    sources = layer.input if isinstance(layer.input, list) else [layer.input]
    inputs = [names[id(source)] for source in (*sources, *layer.weights)]
    output = names[id(layer.output)]
    if not layer.weights:
        scales = ["", "double"] if operator == "Resize" else []
        yield helper.make_node(operator, inputs + scales, [output], **options)
        return
    pad = (layer.kernel_size[0] - layer.strides[0]) // 2 if layer.padding == "same" else 0
    yield helper.make_node(operator, inputs, [f"{output}s"], strides=layer.strides, pads=[pad] * 4)
    yield helper.make_node(_ACTIVATIONS[layer.activation.__name__], [f"{output}s"], [output])
