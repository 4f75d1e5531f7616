"""A model with inputs of several sizes, and what onnxruntime gives for them."""

from dataclasses import dataclass

import numpy as np
import pytest
from onnx import ModelProto, helper

from pyburnonnx import ReferenceRunError
from pyburnonnx.parity.compare import is_unsteady
from pyburnonnx.parity.reference import Reference

NUDGE = 2e-6  # relative; some tens of roundings in f32
HIDES_A_KEY = 1e30  # such a mask would overflow if it were nudged


@dataclass
class Sample:
    name: str
    model: ModelProto
    feeds: list[dict]
    expected: list[dict]

    @staticmethod
    def of(name, model, feeds):
        """None if onnxruntime cannot run the model, or if rounding alone could change its results."""
        try:
            reference = reference_of(model)
            expected = [reference.run(feed) for feed in feeds]
            steady = all(_is_steady(reference, *pair) for pair in zip(feeds, expected))
        except ReferenceRunError:
            return None
        return Sample(name, model, feeds, expected) if steady else None

    def save(self, folder):
        """Writes the model and its inputs for each run, and returns the model's path."""
        for run, feed in enumerate(self.feeds):
            np.savez(folder / f"{self.name}.inputs{run}.npz", **feed)
        path = folder / f"{self.name}.onnx"
        path.write_bytes(self.model.SerializeToString())
        return path


def reference_of(model):
    """onnxruntime on one thread: its idle threads spin, which would cost far more than these small graphs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYON_NUM_THREADS", "1")
        return Reference(model)


def _is_steady(reference, feed, expected):
    if not all(array.size and np.isfinite(array).all() for array in expected.values()):
        return False
    for moved in map(reference.run, nudged(feed)):
        if any(is_unsteady(moved[name], wanted) for name, wanted in expected.items()):
            return False
    return True


def nudged(feed):
    """The feed twice, with each float moved a little one way and then the other."""
    random = np.random.default_rng(0)
    floats = {name: array for name, array in feed.items() if array.dtype.kind == "f"}
    moves = {name: NUDGE * random.uniform(-1, 1, array.shape) * _movable(array) for name, array in floats.items()}
    for sign in (1, -1):
        yield feed | {name: np.asarray(array + sign * moves[name], array.dtype) for name, array in floats.items()}


def _movable(array):
    return np.where(np.abs(array) < HIDES_A_KEY, array, 0)


def port(name, arrays):
    """An input that takes each of these arrays. Sizes that vary alike have one name."""
    sizes = zip(*(array.shape for array in arrays))
    shape = [size[0] if len(set(size)) == 1 else "n" + "_".join(map(str, size)) for size in sizes]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), shape)


def names_used(node):
    """Its operands, and what its subgraphs take from around it."""
    names = [name for name in node.input if name]
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {x.name for x in graph.input} | {name for inner in graph.node for name in inner.output}
        names += [name for inner in graph.node for name in names_used(inner) if name not in own]
    return list(dict.fromkeys(names))


def needed_nodes(nodes, results):
    """The nodes that the results depend on, and the names that those use."""
    kept, needed = [], set(results)
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(names_used(node))
    return kept[::-1], needed
