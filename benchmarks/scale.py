"""How conversion grows with the graph and the weights: `python benchmarks/scale.py FOLDER`, with 7 GB free there."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, LAYERS = 4096, 48  # 3.2 GB


def save(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int) -> Path:
    ports = [[helper.make_tensor_value_info(f"v{k}", TensorProto.FLOAT, ["n", width])] for k in (0, len(nodes))]
    graph = helper.make_graph(nodes, "scale", *ports, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
    return path


def long_graph(folder: Path, count: int) -> Path:
    """Its operators are in random order, so that nothing repeats."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for k, op in enumerate(random.choice(["MatMul", "Add", "Tanh", "Relu", "Sin"], count)):
        other = {"MatMul": [f"w{k}"], "Add": [f"v{max(k - 3, 0)}"]}.get(op, [])
        nodes.append(helper.make_node(op, [f"v{k}", *other], [f"v{k + 1}"]))
        weights += [numpy_helper.from_array(random.random((8, 8), np.float32), f"w{k}")] * (op == "MatMul")
    return save(folder / f"nodes_{count}.onnx", nodes, weights, 8)


def heavy_graph(folder: Path) -> Path:
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 64
    nodes = [helper.make_node("MatMul", [f"v{k}", f"w{k}"], [f"v{k + 1}"]) for k in range(LAYERS)]
    weights = []
    with (folder / "heavy.data").open("wb") as file:
        for k in range(LAYERS):
            place = [{"key": "location", "value": "heavy.data"}, {"key": "offset", "value": str(file.tell())}]
            fields = {"data_type": TensorProto.FLOAT, "data_location": TensorProto.EXTERNAL, "external_data": place}
            weights.append(TensorProto(name=f"w{k}", dims=matrix.shape, **fields))
            matrix.tofile(file)
    return save(folder / "heavy.onnx", nodes, weights, WIDTH)


def cost(model: Path) -> np.ndarray:
    """Seconds of processor time, and peak megabytes."""
    command = [sys.executable, "-m", "pyburnonnx", "convert", model, model.parent]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{model.name} did not convert")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"{model.name}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
    return np.array([seconds, megabytes])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    short, long = (cost(long_graph(folder, count)) for count in (5_000, 50_000))
    print("ten times the nodes: {:.1f} times the time, {:.1f} times the memory".format(*long / short))
    cost(heavy_graph(folder))
