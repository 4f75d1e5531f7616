"""A converter that stores weights as the earlier ones did: numbered, transposed, cut by gates, or folded.

Usage: old_converter.py MODEL FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from pyburnonnx.emit import burnpack
from pyburnonnx.settings import WeightType


def weights_of(model):
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    weights = {}
    for k, node in enumerate(model.graph.node):
        own = [constants[name] for name in node.input if name in constants]
        if node.op_type == "LSTM":
            for part, matrix in zip(("input", "hidden"), own):
                weights |= {f"lstm{k}.{gate}.{part}": block.T for gate, block in zip("iofc", np.split(matrix[0], 4))}
        elif node.op_type == "DequantizeLinear":
            weights[f"constant{k}"] = own[0] * own[1]
        else:
            weights |= {f"{node.op_type.lower()}{k}.{n}": x.T if x.ndim == 2 else x for n, x in enumerate(own)}
    return {key: np.atleast_1d(x) for key, x in weights.items() if x.dtype.kind == "f"}


def save(weights, path, **options):
    with path.open("wb") as file:
        options = {"mark": "old", "flags": "", "precision": WeightType.F32, "producer": "burn"} | options
        burnpack.write(file, weights, **options)
    return path


if __name__ == "__main__":
    save(weights_of(onnx.load(sys.argv[1])), Path(sys.argv[2], "model.bpk"))
