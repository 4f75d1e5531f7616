"""The parts of a loop over a list of layers."""

import re
from collections import Counter

from pyburnonnx.emit.spelling import ELEMENT, Spelling
from pyburnonnx.ir.control import Loop, Push
from pyburnonnx.ir.graph import Block, Variable
from pyburnonnx.ir.modules import CallInTurn
from pyburnonnx.names import identifier
from pyburnonnx.targets.literals import grouped


def updated_in_place(block: Block, spelling: Spelling) -> set[Variable]:
    """The values that are declared `mut`, because their only use is to start a loop of calls."""
    loops = [node for node in block.nodes if isinstance(node.op, CallInTurn)]
    if not loops:
        return set()
    uses, declared, initial = Counter(spelling.uses(block)), set[Variable](), set[Variable]()
    for node in block.nodes:
        if isinstance(op := node.op, CallInTurn):
            initial.update(x for x, source in zip(op.inputs, op.sources) if isinstance(source, int))
            declared.update(node.defined)
        elif not isinstance(op, Loop | Push):
            declared.update(node.defined)
    return {x for x in initial & declared if uses[x] == 1}


def elements_of(op: CallInTurn, holder: str) -> tuple[str, str, str]:
    """What a loop calls its variable, what it runs over, and what it calls."""
    has_lists = "each" in op.sources
    if op.length is None:
        return "_", f"(0..{op.stop})", holder
    if (op.start, op.stop) != (0, op.length):
        holder += f"[{op.start or ''}..{op.stop if op.stop < op.length else ''}]"
    is_borrowed = holder.endswith(")")
    return ELEMENT, f"{holder}.iter()" if has_lists else holder if is_borrowed else f"&{holder}", ELEMENT


def step_of(names: list[str], call: str, pushed: dict[str, str]) -> str:
    """A call whose results get these names. Those in `pushed` are new, and each goes on a list."""
    pushes = "".join(f"{items}.push({name});" for name, items in pushed.items())
    if {*names} <= {*pushed, "_"}:
        return f"let {grouped(names)} = {call};{pushes}"
    declaration = f"let {grouped([*pushed])};" if pushed else ""
    return f"{declaration}{grouped(names)} = {call};{pushes}"


def item_name(hint: str) -> str:
    """A short name for an item of a list, whose hint has a gap where the number was: `past_key_values..key`."""
    first, *last = re.split(r"[._]{2}", hint, maxsplit=1)
    return f"{identifier(first).partition('_')[0]}_{last[0]}" if last else ""
