"""Chooses the values that get no name: each is used once, in its own block, and leaves that statement short."""

from collections import Counter

from pyburnonnx.emit.spelling import Code, Spelling, written
from pyburnonnx.ir.control import Loop, Push
from pyburnonnx.ir.graph import Block, Node, Variable, variables
from pyburnonnx.ir.modules import Call, CallInTurn, Method, Setting
from pyburnonnx.ir.scalars import Scalar
from pyburnonnx.ir.values import Stored

LONGEST_STATEMENT = 76  # characters, by estimate, so that most statements fit on a line


def nested_values(block: Block, spelling: Spelling, module: Code) -> dict[Variable, Node]:
    """Each value that is written where it is used, with the node that computes it."""
    uses, nested = Counter(spelling.uses(block)), dict[Variable, Node]()
    candidates: dict[Variable, tuple[Node, int]] = {}  # with the length of their expression

    def nest(operands: list[Variable], length: int, in_result: bool = False) -> int:
        for x in operands:
            if x not in candidates or uses[x] != 1:
                continue
            producer, own_length = candidates[x]
            if isinstance(x, Scalar) and (x.hint or (x.is_size and not in_result)):
                continue  # it reads better with a name
            only_renames = spelling.expressions[producer].template == "{}" and not isinstance(x, Scalar)
            if only_renames or length + own_length <= LONGEST_STATEMENT:
                nested[x] = producer
                length += own_length
        return length

    for node in block.nodes:
        expression = spelling.expressions[node]
        needs_names = ":ref}" in expression.template or isinstance(node.op, Loop | CallInTurn)
        length = nest([] if needs_names else spelling.operands[node], _length(node, spelling, module))
        if (x := _single_value(node, spelling)) is not None and not (expression.annotated or node.blocks):
            candidates[x] = node, length
    results = variables(block.results)
    if block.nodes and block.nodes[-1].outputs == results and len(results) == len(block.results) == 1:
        # Clippy objects to a value that is named only to be returned.
        if (x := _single_value(block.nodes[-1], spelling)) is not None:
            nested[x] = block.nodes[-1]
    else:
        nest([x for x in results if not x.hint], 0, in_result=True)
    return nested


def _single_value(node: Node, spelling: Spelling) -> Variable | None:
    """The output of a node that is an expression with just that value."""
    is_expression = not isinstance(node.op, Loop | CallInTurn | Push) and not spelling.expressions[node].gives_array
    return node.outputs[0] if is_expression and len(node.outputs) == 1 else None


def _length(node: Node, spelling: Spelling, module: Code) -> int:
    if (field := module.field_of(node)) and not isinstance(node.op, Call):
        return len(f"{field.access}.forward()")
    expression = spelling.expressions[node]
    length = len(expression.template) + (len(field.access) if field else 0)
    for x in spelling.operands[node]:
        field = module.field_of(x) if isinstance(x, Stored | Method | Setting) else None
        length += len(f"{field.access}.val()") if field else len(x.hint) or 2
    return length + sum(4 * len(array) for array in written(expression) if isinstance(array, list))
