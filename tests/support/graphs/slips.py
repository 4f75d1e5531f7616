"""Makes a node slightly different, so that a pattern is nearly there and a pass must leave it alone."""

import numpy as np

RELATIVES = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Div",
    "Div": "Mul",
    "Erf": "Tanh",
    "Tanh": "Erf",
    "Neg": "Abs",
    "Sigmoid": "Tanh",
    "Softmax": "LogSoftmax",
    "Sqrt": "Abs",
    "ReduceMean": "ReduceSum",
}


def slipped(random, op, operands, attributes):
    """The node with another operator, order, constant or axis. The builder drops it if it is no longer valid."""
    numbers = [k for k, x in enumerate(operands) if isinstance(x, float) and abs(x) < 1e30]
    arrays = [k for k, x in enumerate(operands) if isinstance(x, np.ndarray) and x.dtype == np.float32]
    is_float = any(getattr(x, "dtype", None) == np.float32 for x in operands)
    is_arithmetic = is_float and op in ("Add", "Sub", "Mul", "Div")
    possible = {
        "operator": is_float and op in RELATIVES,
        "order": is_arithmetic or op in ("Where", "Concat"),
        "number": numbers,
        "rank": is_arithmetic and numbers + arrays,
        "axis": attributes.keys() & {"axis", "axes"} and op != "DequantizeLinear",
        "permutation": "perm" in attributes,
    }
    match random.choice([slip for slip, applies in possible.items() if applies] or [None]):
        case "operator":
            op = RELATIVES[op]
        case "order":
            operands[-2:] = reversed(operands[-2:])
        case "number":
            operands[random.choice(numbers)] *= random.choice([-1, 0.5, 1.02, 2])
        case "rank":
            k = random.choice(numbers + arrays)
            shape, ones = np.shape(operands[k]), (1,) * random.randint(1, 4)
            operands[k] = np.reshape(operands[k], random.choice([ones + shape, (*shape, 1)]))
        case "axis":
            axis = random.choice([-2, -1, 0, 1])
            attributes = attributes | ({"axis": axis} if "axis" in attributes else {"axes": [axis]})
        case "permutation":
            attributes = attributes | {"perm": random.sample(attributes["perm"], len(attributes["perm"]))}
    return op, operands, attributes
