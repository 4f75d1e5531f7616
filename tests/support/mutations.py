"""Inputs that are slightly off, and what `try_forward` and onnxruntime make of them."""

import numpy as np

from pyburnonnx.errors import ReferenceRunError
from pyburnonnx.parity.compare import compare
from tests.support.named import Panic, Refused

OTHER_DTYPES = {"f": [np.float16, np.float32, np.float64], "i": [np.int32, np.int64], "u": [np.uint8, np.int64]}


def resized(array, axis, size):
    """Its slices are repeated as needed."""
    if not array.shape[axis]:
        return np.zeros([size if k == axis else old for k, old in enumerate(array.shape)], array.dtype)
    return np.take(array, np.arange(size) % array.shape[axis], axis)


def mutations(ports, given, sizes=(), values=()):
    """Each change's name and the inputs with it: of one axis, of all axes of one name, of a dtype and of a value."""
    tensors = {port.name: port for port in ports if port.shape and not port.wrappers}
    groups = {f"{name}[{axis}]": [(name, axis)] for name, port in tensors.items() for axis in range(len(port.shape))}
    for name, port in tensors.items():
        for axis, label in enumerate(port.shape):
            if label and isinstance(label, str):
                groups.setdefault(label, []).append((name, axis))
    for group, axes in groups.items():
        old = given[axes[0][0]].shape[axes[0][1]]
        is_fixed = isinstance(tensors[axes[0][0]].shape[axes[0][1]], int)
        for size in sorted({0, 1, max(old - 1, 0), old + 1, *(() if is_fixed else sizes)} - {old}):
            changed = dict(given)
            for name, axis in axes:
                changed[name] = resized(changed[name], axis, size)
            yield f"{group} = {size}", changed
    for name in tensors:
        array = given[name]
        for dtype in OTHER_DTYPES.get(array.dtype.kind, []):
            if dtype != array.dtype:
                yield f"{name} as {dtype.__name__}", given | {name: array.astype(dtype)}
        limits = np.iinfo(array.dtype) if array.dtype.kind == "i" and array.size else None
        for value in (*values, limits.min, limits.max) if limits and values else ():
            changed = array.copy()
            changed.flat[-1] = np.clip(value, limits.min, limits.max)
            yield f"{name} holds {value}", given | {name: changed}


def outcome(served, reference, given):
    """ "agrees" or "both refuse" if all is well, and the details."""
    try:
        expected, complaint = reference.run(given), ""
    except ReferenceRunError as error:
        expected, complaint = None, str(error)
    try:
        outputs = served(given)
    except Panic as panic:
        return "panics", f"{panic} / {complaint}"
    except Refused as refusal:
        if not all(np.array_equal(array, given[name], equal_nan=True) for name, array in refusal.state.items()):
            return "changes the state", str(refusal)
        return "both refuse" if expected is None else "refuses alone", str(refusal)
    if expected is None:
        return "accepts alone", complaint
    program = served.conversion.program
    for x in program.state.values:
        if x.output is not None and not x.may_be_left_out:
            outputs[program.outputs[x.output].name] = outputs[program.inputs[x.input].name]
    problems = (compare(outputs[name], wanted, None).problem for name, wanted in expected.items() if name in outputs)
    return next((("differs", problem) for problem in problems if problem), ("agrees", ""))
