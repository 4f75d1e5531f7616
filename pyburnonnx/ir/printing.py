"""A program as text, for people who want to see what a conversion did."""

from collections.abc import Iterator

from pyburnonnx.errors import printable
from pyburnonnx.ir.control import Link
from pyburnonnx.ir.graph import Argument, Block, Compound, Effect, Node, Op, Variable
from pyburnonnx.ir.modules import Method, callee, every_node
from pyburnonnx.ir.ops import Helper, Source
from pyburnonnx.ir.scalars import Calculate, Native, Scalar, Size
from pyburnonnx.ir.values import Stored, Tensor

INDENT = "    "


def program_text(body: Block) -> str:
    """Each module, with a line for each node. `%` marks a computed value and `@` a stored one."""
    printer = Printer()
    methods = dict.fromkeys(filter(None, map(callee, every_node(body))))
    modules = [("Model", body), *((method.path, method.body) for method in methods)]
    return "\n".join("".join(f"{printable(line)}\n" for line in printer.block(*module)) for module in modules)


class Printer:
    def __init__(self) -> None:
        self._names: dict[Variable, str] = {}
        self._taken: set[str] = set()

    def block(self, title: str, block: Block) -> Iterator[str]:
        yield f"{title}({', '.join(map(self._typed, block.parameters))}):"
        for node in block.nodes:
            yield INDENT + self.node(node)
            for title, inner in zip(["then", "else"] if len(node.blocks) > 1 else ["body"], node.blocks):
                yield from (2 * INDENT + line for line in self.block(title, inner))
        yield f"{INDENT}return {', '.join(map(self._argument, block.results))}"

    def node(self, node: Node) -> str:
        outputs = ", ".join("_" if x is None else self._typed(x) for x in node.outputs)
        notes = [] if node.op.effect is Effect.PURE else [node.op.effect.name.lower().replace("_", " ")]
        if node.origin and node.origin.op:
            notes.append(f"from {node.origin.op} {node.origin.name}".rstrip())
        return (f"{outputs} = " if outputs else "") + self._op(node.op) + (f"  # {'; '.join(notes)}" if notes else "")

    def _op(self, op: Op) -> str:
        match op:
            case Link(step, _, is_last):
                return f"{'store' if is_last else 'fused'} {self._op(step)}"
            case Helper(_, inputs) | Calculate(_, inputs):
                return f"{op.name}({', '.join(map(self._argument, inputs))})"
        given = {name: x for name, x in vars(op).items() if x is not None and x is not False and x is not op.name}
        return f"{op.name}({', '.join(f'{name}={self._argument(x)}' for name, x in given.items())})"

    def _typed(self, x: Variable) -> str:
        name = self._argument(x)
        if isinstance(x, Tensor):
            return f"{name}: {x.dtype}{self._argument(x.shape)}"
        if isinstance(x, Scalar):
            return f"{name}: {'size' if x.is_size else x.dtype}"
        return f"{name}: {type(x).__name__.lower()}"

    def _argument(self, x: Argument) -> str:
        match x:
            case Method():
                return x.path
            case Stored():
                return self._name(x, f"@{x.constant.name}")
            case Variable():
                return self._name(x, f"%{x.hint}")
            case Size():
                products = ([str(k)] * (k != 1 or not m) + [self._argument(s.same_as) for s in m] for m, k in x.terms)
                return " + ".join(map("*".join, products)).replace("+ -", "- ")
            case Native():
                return self._argument(x.element)
            case Source():
                return f"{x.mapping}{self._argument(x.numbers)}"
            case tuple():
                return f"[{', '.join(map(self._argument, x))}]"
        assert not isinstance(x, Compound)
        return repr(x) if isinstance(x, str) else str(x)

    def _name(self, x: Variable, wish: str) -> str:
        if x not in self._names:
            self._names[x] = wish if wish[1:] and wish not in self._taken else f"{wish}{len(self._names)}"
            self._taken.add(self._names[x])
        return self._names[x]
