"""The encoder's linear layers in 8 bits. The predictor and joint are small, and stay in float32.

ONNX Runtime's own quantiser gives a whole batch one scale, so a clip's text would depend on its neighbours, and it
holds six copies of the weights. Here each frame has its own scale, and the weights are read one at a time.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.external_data_helper import load_external_data_for_model
from onnx.helper import make_node, make_opsetid

from asr.export.graphs import LARGE_WEIGHTS

WEIGHT_LEVELS = 63  # with more, sums of two products overflow on processors without VNNI
SHARED = {"int8.least": np.float32(1e-12), "int8.step": np.float32(1 / 127), "int8.zero": np.uint8(128)}


def quantise(folder: Path) -> None:
    model = onnx.load(folder / "encoder.onnx", load_external_data=False)
    graph = model.graph
    nodes = []
    converted = set[str]()
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type not in ("Gemm", "MatMul") or node.input[1] not in stored:
            nodes.append(node)
            continue
        if (name := node.input[1]) not in converted:
            tensor = onnx.TensorProto()
            tensor.CopyFrom(stored[name])  # reading fills it, and only a tensor of its own is freed again
            weight = numpy_helper.to_array(tensor, str(folder))
            weight = weight.T if any(a.name == "transB" and a.i for a in node.attribute) else weight
            scale = np.maximum(np.abs(weight).max(0), 1e-12) / np.float32(WEIGHT_LEVELS)
            stored[name].CopyFrom(numpy_helper.from_array(np.round(weight / scale).astype(np.int8), name))
            graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
            converted.add(name)
        nodes += _product(node.output[0], *node.input)
    del graph.node[:]
    graph.node.extend(nodes)
    graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in SHARED.items())
    model.opset_import.append(make_opsetid("com.microsoft", 1))
    load_external_data_for_model(model, str(folder))
    onnx.save(model, folder / "encoder.onnx")
    (folder / LARGE_WEIGHTS).unlink(missing_ok=True)


def _product(out: str, rows: str, weight: str, bias: str | None = None) -> list[onnx.NodeProto]:
    size, peak, scale, unit, coded, summed, scaled = (f"{out}.int8.{step}" for step in range(7))
    operands = [coded, weight, "int8.step", f"{weight}.scale", "int8.zero"]
    return [
        make_node("Abs", [rows], [size]),
        make_node("ReduceMax", [size], [peak], axes=[-1]),
        make_node("Max", [peak, "int8.least"], [scale]),
        make_node("Div", [rows, scale], [unit]),
        make_node("QuantizeLinear", [unit, "int8.step", "int8.zero"], [coded]),
        make_node("MatMulIntegerToFloat", operands, [summed], domain="com.microsoft"),
        make_node("Mul", [summed, scale], [scaled if bias else out]),
        *([make_node("Add", [scaled, bias], [out])] if bias else []),
    ]
