"""Edits of an exported graph that torch's exporter cannot ask for."""

from collections.abc import Callable, Iterator

import numpy as np
import onnx
from onnx.helper import make_attribute, make_node


def antialias_input(graph: onnx.GraphProto) -> None:
    """A large photo that is shrunk without it is noise."""
    resize = next(node for node in graph.node if node.op_type == "Resize")
    resize.attribute.append(make_attribute("antialias", 1))


def _respell(graph: onnx.GraphProto, respelled: Callable[[onnx.NodeProto], Iterator[onnx.NodeProto]]) -> None:
    nodes = [new for node in graph.node for new in respelled(node)]
    used = {name for node in nodes for name in node.input}
    graph.ClearField("node")
    graph.node.extend(node for node in nodes if node.op_type != "Constant" or node.output[0] in used)


def portable_divisions(model: onnx.ModelProto) -> None:
    """OpenVINO keeps the remainder of whole numbers in a chain of sums, and may lack `Reciprocal`."""
    typed = onnx.shape_inference.infer_shapes(model).graph.value_info
    whole = {value.name for value in typed if value.type.tensor_type.elem_type == onnx.TensorProto.INT64}

    def respelled(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        name = node.output[0]
        if node.op_type == "Reciprocal":
            yield make_node("Constant", [], [f"{name}.one"], value_float=1.0)
            yield make_node("Div", [f"{name}.one", *node.input], [name])
        elif node.op_type == "Div" and name in whole:
            yield make_node("Mod", node.input, [f"{name}.rest"])
            yield make_node("Sub", [node.input[0], f"{name}.rest"], [f"{name}.multiple"])
            yield make_node("Div", [f"{name}.multiple", node.input[1]], [name])
        else:
            yield node

    _respell(model.graph, respelled)


def keep_blocked_layout(graph: onnx.GraphProto) -> None:
    """Respell hard swish and spatial means, around which ONNX Runtime would reorder whole feature maps."""
    weights = {weight.name: weight for weight in graph.initializer}
    constants = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    convs = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in weights]
    widths = {conv.output[0]: weights[conv.input[1]].dims[0] for conv in convs}

    def is_spatial_mean(node: onnx.NodeProto) -> bool:
        axes = constants.get(node.input[-1]) if node.op_type == "ReduceMean" else None
        keeps_axes = all(each.i for each in node.attribute if each.name == "keepdims")
        return axes is not None and keeps_axes and onnx.numpy_helper.to_array(axes).tolist() == [2, 3]

    def respelled(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        if node.op_type == "HardSwish" and node.input[0] in widths:
            # The gate stays in that layout only when it is fused with a convolution of its own.
            (maps,), (name,) = node.input, node.output
            ones = np.ones((widths[maps], 1, 1, 1), np.float32)
            graph.initializer.append(onnx.numpy_helper.from_array(ones, f"{name}.ones"))
            yield make_node("Conv", [maps, f"{name}.ones"], [f"{name}.copy"], group=len(ones))
            yield make_node("HardSigmoid", [f"{name}.copy"], [f"{name}.gate"], alpha=1 / 6, beta=0.5)
            yield make_node("Mul", [maps, f"{name}.gate"], [name])
        elif node.name.startswith("/backbone/") and is_spatial_mean(node):
            yield make_node("GlobalAveragePool", node.input[:1], node.output)
        else:
            yield node

    _respell(graph, respelled)
