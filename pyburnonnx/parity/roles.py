"""What an input is for, as far as its name tells."""

import re
from enum import Enum, auto

from pyburnonnx.ir.program import Port


class Role(Enum):
    MASK = auto()
    FACTOR = auto()
    RATE = auto()
    LENGTHS = auto()
    POSITIONS = auto()
    OTHER = auto()


OF_INTEGERS = {
    Role.RATE: {"sr", "rate"},
    Role.LENGTHS: {"len", "lens", "length", "lengths"},
    Role.POSITIONS: {"position", "positions"},
}
OF_ANY_TYPE = {Role.MASK: {"mask", "masks"}, Role.FACTOR: {"speed", "scale", "scales", "temperature"}}


def words_of(port: Port) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", port.name).lower()))


def role_of(port: Port) -> Role:
    roles = OF_ANY_TYPE | OF_INTEGERS if port.dtype.is_int else OF_ANY_TYPE
    return next((role for role, words in roles.items() if words & words_of(port)), Role.OTHER)


def is_from_encoder(port: Port) -> bool:
    """Such an input of a decoder is the same in every step."""
    return "encoder" in words_of(port)


def is_batch(port: Port, axis: int) -> bool:
    """The first size that varies counts as the batch, unless its name or its place says otherwise."""
    label = port.shape[axis]
    if isinstance(label, int) or "batch" in label.lower():
        return isinstance(label, str)
    is_first = all(isinstance(dim, int) for dim in port.shape[:axis])
    is_length = re.search("seq|len|time|frame|sample|height|width|past", label, re.IGNORECASE)
    is_in_place = axis == 0 or not label.strip("?")
    return is_first and is_in_place and not is_length and (len(port.shape) > 1 or role_of(port) is Role.LENGTHS)
