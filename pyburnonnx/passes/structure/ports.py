"""Where a loop takes or gives one of the model's ports for each layer, the model's real function has a list of them."""

import re
from collections import Counter
from collections.abc import Sequence

from pyburnonnx.ir.control import CheckShape, Dims, If
from pyburnonnx.ir.graph import Argument, Block, Node, Variable, variables
from pyburnonnx.ir.modules import Call, CallInTurn, CheckItems, ItemDims, Method, Unpack
from pyburnonnx.ir.ops import Helper
from pyburnonnx.ir.scalars import Dim, Native, Scalar, Size
from pyburnonnx.ir.values import Vector
from pyburnonnx.passes.structure.leaves import united
from pyburnonnx.passes.structure.loops import list_of
from pyburnonnx.passes.structure.members import Layout
from pyburnonnx.passes.structure.merging import stand_in
from pyburnonnx.passes.structure.schedule import schedule

REAL_FUNCTION = "forward_lists"


def group_ports(layout: Layout) -> None:
    body = layout.body
    inputs = _input_lists(body)
    for node in [node for node in body.nodes if isinstance(node.op, If)]:
        _lift_lists(node, body)
    outputs = _output_lists(body)
    if not (inputs or outputs):
        return
    grouped = {x: items for members, items in inputs.items() for x in members}
    parameters = list(dict.fromkeys(grouped.get(x, x) for x in body.parameters))
    listed = {x: items for items, members in outputs.items() for x in members}
    results = list(dict.fromkeys(listed.get(x, x) if isinstance(x, Variable) else x for x in body.results))
    inner = Block(parameters, body.nodes, results)
    for members, items in inputs.items():
        _use_list(inner, members, items)
    schedule(inner)  # which also drops the items that nothing uses
    method = Method("Model", REAL_FUNCTION, inner)
    layout.structs[-1].methods.append(method)
    received = {x: _receiver(x) for x in results}
    call = Node(Call(method, tuple(parameters)), [*received.values()])
    layout.targets[call], layout.is_wrapper = layout.model, True
    body.nodes = [*(Node(Helper("sequence", (members,)), [items]) for members, items in inputs.items()), call]
    body.nodes += [Node(Unpack(items).replacing(received.__getitem__), [*outputs[items]]) for items in outputs]
    body.results = [x if x in listed else _like(x, received[x]) for x in body.results]


def _receiver(result: Argument) -> Variable:
    if isinstance(result, Native):
        return Scalar(result.dtype)
    return stand_in(variables([result]))


def _like(result: Argument, x: Variable) -> Argument:
    return Native(x, result.dtype) if isinstance(result, Native) and isinstance(x, Scalar) else x


def _input_lists(body: Block) -> dict[tuple[Variable, ...], Vector]:
    """Those that loops take. The nodes that pack them give way to the new variables."""
    taken = {x for node in body.walk() if isinstance(node.op, CallInTurn) for x in node.op.inputs}
    lists, free, same = dict[tuple[Variable, ...], Vector](), set(body.parameters), dict[Variable, Variable]()
    for node in body.walk():
        if node.op.name == "sequence" and node.defined[0] in taken:
            members = tuple(node.op.operands())
            if free.issuperset(members) and len(set(members)) == len(members):
                lists[members] = list_of(members)
                free.difference_update(members)
            if members in lists:
                same[node.defined[0]] = lists[members]
        elif isinstance(node.op, CallInTurn):
            node.op = node.op.replacing(lambda x: same.get(x, x))
    return lists


def _output_lists(block: Block) -> dict[Vector, list[Variable]]:
    """Those whose items are all results of the block, and nothing else."""
    uses, results = Counter(block.uses()), set(variables(block.results))
    return {
        node.op.items: node.defined
        for node in block.nodes
        if isinstance(node.op, Unpack)
        and all(uses[x] == 1 and x in block.results and x in results for x in node.defined)
    }


def _lift_lists(node: Node, body: Block) -> None:
    """Make an `If` give a whole list where one of its branches gives the items."""
    for branch in node.blocks:
        for members in _output_lists(branch).values():
            if not all(x in branch.results for x in members):
                continue
            places = [branch.results.index(x) for x in members]
            outputs = variables(node.outputs[k] for k in places)
            items = list_of(outputs)
            for block in node.blocks:
                packed = _packed(variables(block.results[k] for k in places), block)
                packed.hint = items.hint
                block.results = [*(x for k, x in enumerate(block.results) if k not in places), packed]
            node.outputs = [*(x for k, x in enumerate(node.outputs) if k not in places), items]
            body.nodes.insert(body.nodes.index(node) + 1, Node(Unpack(items), [*outputs]))


def _packed(members: list[Variable], block: Block) -> Vector:
    for node in block.nodes:
        if isinstance(node.op, Unpack) and node.outputs == members:
            return node.op.items
    block.nodes.append(Node(Helper("sequence", (tuple(members),)), [items := list_of(members)]))
    return items


def _use_list(body: Block, members: Sequence[Variable], items: Vector) -> None:
    """Make the code outside the loops take each member from the list."""
    positions = {x: k for k, x in enumerate(members)}
    checks = {node: node.op for node in body.nodes if isinstance(node.op, CheckShape) and node.op.x in positions}
    if len(checks) == len(members) and (check := _common_check(list(checks.values()), items)):
        *others, last = checks
        body.nodes, last.op = [node for node in body.nodes if node not in others], check
    for node in body.walk():
        if isinstance(node.op, Dims) and node.op.x in positions:
            node.op = ItemDims(items, positions[node.op.x])
    body.nodes[:0] = [Node(Helper("item", (items, k)), [x]) for x, k in positions.items()]


def _common_check(checks: list[CheckShape], items: Vector) -> CheckItems | None:
    shape: list[Dim | None] = []
    for dims in zip(*(check.shape for check in checks)):
        sizes = {united(dim) if isinstance(dim, Size) else dim for dim in dims}
        is_free = all(isinstance(dim, Size) and dim == united(dim) for dim in dims)
        if len(sizes) > 1 and not is_free:
            return None
        shape.append(sizes.pop() if len(sizes) == 1 else None)
    names = {re.sub(r"\d+", "*", check.input) for check in checks}
    return CheckItems(items, tuple(shape), names.pop()) if len(names) == 1 else None
