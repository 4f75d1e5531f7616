"""Writes the `forward` function of one module."""

import math
from collections import Counter
from collections.abc import Collection
from typing import Any

from pyburnonnx.emit import literals
from pyburnonnx.emit.fields import Fields
from pyburnonnx.emit.literals import grouped, type_of
from pyburnonnx.emit.names import identifier
from pyburnonnx.emit.scope import Scope
from pyburnonnx.ir.graph import Block, Node, Submodule, Variable, holes, variables
from pyburnonnx.ir.scalars import Native, Scalar, Size
from pyburnonnx.ir.values import Opaque, Stored, Tensor

MARK = "marked!();"
LONGEST_CHAIN = 76  # characters, by estimate, so that most statements fit on a line
LONGEST_NAME = 12  # characters of a name that a variable takes from a field
NEW_MEANINGS = {"gather": "", "matmul": "", "call": "", "attend": "context", "attend_or_zero": "context"}
NAMES_OF_SCALARS = {"less": "is_less", "equal": "is_equal", "read": "value", "min": "length", "len": "length"}


class Body:
    def __init__(self, block: Block, fields: Fields, reserved: Collection[str], marking: str | None = None) -> None:
        self._marking, self._marked = marking, False
        self._fields = fields
        self._scope = Scope(block, reserved)
        self._chained: dict[Any, Node] = {}  # written where they are used, without a name
        # Names for the result of the current statement: what it has become, if anything new, and what it was.
        self._meaning: str | None = None
        self._inherited = ""
        self.needs_device = any("{device}" in n.template or "{options}" in n.template for n in block.walk())
        self._device_source = next((x for x in block.parameters if isinstance(x, Tensor)), None)
        self.holds_device = self.needs_device and self._device_source is None
        self.parameters = self._parameters(block)
        self.result = grouped([type_of(x) for x in block.results])
        prologue = (
            f"let device = {self._scope.names[self._device_source]}.device();"
            if self.needs_device and self._device_source is not None
            else ""
        )
        self.text = prologue + self._statements(block) + self._with_mark(self._results(block))

    def _parameters(self, block: Block) -> list[str]:
        with self._scope.pinning(block.parameters):
            for x in block.parameters:
                name = self._scope.bind(x)
                if not self._scope.remaining[x] and not (self.needs_device and x is self._device_source):
                    self._scope.adopt(x, f"_{name}")
        return [f"{self._scope.names[x]}: {type_of(x)}" for x in block.parameters]

    def _statements(self, block: Block) -> str:
        self._plan_chains(block)
        return "".join(
            self._with_mark(self._statement(node))
            for node in block.nodes
            if self._chained.keys().isdisjoint(node.outputs)
        )

    def _with_mark(self, statement: str) -> str:
        marked, self._marked = self._marked, False
        return MARK * marked + statement

    def _results(self, block: Block) -> str:
        return grouped([self._argument(x) for x in block.results])

    def _plan_chains(self, block: Block) -> None:
        """Choose the values that are used once, in this block, and keep their user's statement short."""
        uses, lengths = Counter(block.uses()), dict[Variable, int]()
        producers = {x: node for node in block.nodes for x in node.outputs}

        def chain(user: Node | None, operands: list[Variable], length: int) -> int:
            for x in operands:
                scalar = isinstance(x, Scalar)
                if x in lengths and uses[x] == 1 and not (scalar and (x.hint or (user and x.rust == "usize"))):  # type: ignore[attr-defined]
                    alias = producers[x].template == "{}"
                    if length + lengths[x] <= LONGEST_CHAIN or (alias and not scalar):
                        self._chained[x] = producers[x]
                        length += lengths[x]
            return length

        for node in block.nodes:
            operands = list(node.operands())
            borrows = ":ref}" in node.template or node.op in ("for", "while", "each")
            length = chain(node, [] if borrows else operands, self._length(node))
            if (
                len(node.outputs) == 1
                and node.unpack == "tuple"
                and not (node.annotated or node.blocks or node.op in ("push", "each"))
            ):
                lengths[node.output] = length
        results = list(variables(block.results))
        last = block.nodes[-1] if block.nodes else None
        if last and last.outputs and last.outputs == results and len(results) == len(block.results) == 1:
            # Clippy objects to a value that is named only to be returned.
            if last.unpack == "tuple" and last.op not in ("for", "while", "each", "push"):
                self._chained[last.output] = last
        else:
            chain(None, [x for x in results if not x.hint], 0)

    def _length(self, node: Node) -> int:
        if field := self._fields.of(node):
            return len(f"self.{field.name}.forward()")
        length = len(node.template)
        for x in node.operands():
            field = self._fields.of(x) if isinstance(x, Stored | Submodule) else None
            length += len(f"self.{field.name}.val()") if field else len(x.hint) or 2
        written = [node.args[hole] for _, hole, _ in holes(node.template) if isinstance(hole, int)]
        return length + sum(4 * len(arg) for arg in written if isinstance(arg, list))

    def _statement(self, node: Node) -> str:
        if node.op in ("for", "while"):
            return self._loop(node)
        if node.op == "each":
            return self._each(node)
        if node.op == "push":
            vector, item = self._argument(node.args[0], "ref"), self._argument(node.args[1])
            self._scope.adopt(node.output, vector)
            return f"{vector}.push({item});"
        self._meaning, self._inherited = None, ""
        expression = self._expression(node)
        if not node.outputs:
            return f"{expression};"
        names = self._bind(node)
        pattern = f"[{', '.join(names)}]" if node.unpack == "array" else grouped(names)
        annotation = f": {grouped([type_of(x) for x in node.outputs])}" if node.annotated else ""
        return "" if pattern + annotation == expression.strip("()") else f"let {pattern}{annotation} = {expression};"

    def _bind(self, node: Node) -> list[str]:
        scalar = NAMES_OF_SCALARS.get(node.op, "size" if getattr(node.output, "rust", "usize") == "usize" else "value")
        if self._meaning is None:
            wishes = [self._inherited, "x"]  # a value that is only rearranged or adjusted keeps its name
        else:
            name = "_".join(self._meaning.split("_")[-2:]) if len(self._meaning) > LONGEST_NAME else self._meaning
            wishes = ["x", name * name[:1].isalpha()]
        return [
            self._scope.bind(x, *([scalar] if isinstance(x, Scalar) else wishes))
            if x is not None and self._scope.remaining[x]
            else "_"
            for x in node.outputs
        ]

    def _expression(self, node: Node) -> str:
        if node.op == "if":
            return self._branch(node)
        self._marked |= node.op != "call" and any(x is not None and self._marking in x.labels for x in node.outputs)
        if node.op == "once":
            return self._once(node)
        field, pieces = self._fields.of(node), []
        for text, hole, style in holes(node.layer.call if field and node.layer else node.template):
            pieces.append(text)
            if isinstance(hole, int):
                pieces.append(self._argument(node.args[hole], style))
            elif field and hole == "layer":
                pieces.append(f"self.{field.name}")
            elif hole:
                pieces.append(self._detail(hole, next(x for x in node.outputs if x is not None)))
        if field:
            self._meaning = field.name * field.is_meaningful
        elif node.op in NEW_MEANINGS:
            self._meaning = NEW_MEANINGS[node.op]
        return "".join(pieces)

    def _detail(self, hole: str, output: Any) -> str:
        device = "&self.device" if self.holds_device else "&device"
        match hole:
            case "device":
                return device
            case "options":
                return literals.creation_options(output.dtype, device)
            case "Tensor":
                return literals.tensor_type(output.dtype, output.rank, path=True)
            case "rank":
                return str(max(output.rank, 1))
        return f"DType::{output.dtype.held_as.name}"

    def _argument(self, arg: Any, style: str = "") -> str:
        """Operands are bracketed; the formatter drops the brackets that are not needed."""
        if style == "some":
            return "None" if arg is None else f"Some({self._argument(arg)})"
        match arg:
            case str():
                return literals.string(arg) if style == "text" else arg
            case list():
                return f"[{', '.join(self._argument(part, style) for part in arg)}]"
            case tuple():
                return f"({', '.join(self._argument(part, style) for part in arg)})"
            case Native(element=Size() as size):
                return f"({literals.polynomial(size, arg.dtype.rust, self._use)})"
            case Native(element=Scalar() as scalar):
                return f"({self._use(scalar)})"
            case Native():
                return f"({literals.typed_number(arg.element, arg.dtype)})"
            case Size():
                return f"({literals.polynomial(arg, style or 'usize', self._use)})"
            case Variable():
                return f"({self._use(arg, borrow=style == 'ref')})"
        return f"({literals.number(arg, style if style == 'f32' and not math.isfinite(arg) else '')})"

    def _use(self, x: Variable, borrow: bool = False) -> str:
        if isinstance(x, Stored | Submodule) and (field := self._fields.of(x)):
            return f"self.{field.name}" + ".val()" * isinstance(x, Stored)
        last = self._scope.consume(x)
        if x in self._chained:
            return self._expression(self._chained[x])
        if last and not self._inherited and isinstance(x, Tensor):
            self._inherited = self._scope.names[x]
        copied = isinstance(x, Scalar) or (isinstance(x, Opaque) and x.copy)
        return self._scope.names[x] + ".clone()" * (not (last or borrow or copied))

    def _branch(self, node: Node) -> str:
        condition, (first, second) = self._argument(node.args[0]), node.blocks
        unseen = Counter[Variable]()
        unseen.subtract(second.uses())
        arms = []
        for block, adjustment in ((first, unseen), (second, Counter[Variable]())):
            with self._scope.block(adjustment):
                arms.append(self._statements(block) + (self._results(block) if block.results else ""))
        return f"if {condition} {{ {arms[0]} }}" + f" else {{ {arms[1]} }}" * bool(arms[1])

    def _once(self, node: Node) -> str:
        weights, (block,) = grouped([self._argument(x) for x in node.args]), node.blocks
        fields = [self._fields.of(x) for x in node.args]
        wishes = [
            identifier(field.name.rpartition("_")[2]) if field and field.is_meaningful else "" for field in fields
        ]
        with self._scope.block(Counter()):
            with self._scope.pinning(block.parameters):
                names = grouped([self._scope.bind(x, wish) for x, wish in zip(block.parameters, wishes)])
            statements, result = self._statements(block), self._results(block)
        closure = f"|{names}| {{ {statements}{result} }}" if statements else f"|{names}| {result}"
        self._meaning, self._inherited = None, "weight"
        return f"kernels::once({weights}, {closure})"

    def _loop(self, node: Node) -> str:
        (count, *initial), (block,), scope = node.args, node.blocks, self._scope
        index, *carried = block.parameters
        own = {*block.parameters, *(x for inner in block.walk() for x in inner.outputs)}
        outer = Counter(x for x in dict.fromkeys(block.uses()) if x not in own)
        lines = []
        with scope.pinning(carried):
            for x, value, result in zip(carried, initial, block.results):
                text = self._argument(value)
                lines.append(f"let {'mut ' * (result is not x)}{scope.bind(x, 'state')} = {text};")
            # Rust would take an index that only meets casts for an i32.
            start = "0_usize" if scope.remaining[index] and (count is None or isinstance(count, int)) else "0"
            span = f"{start}.." + ("" if count is None else self._argument(count))
            with scope.block(outer):
                step = scope.bind(index) if scope.remaining[index] else "_"
                stop = f"if !{scope.names[carried[0]]} {{ break; }}" if node.op == "while" else ""
                endless = stop and count is None and step == "_"
                head = f"while {scope.names[carried[0]]} {{" if endless else f"for {step} in {span} {{ {stop}"
                lines += [head, self._statements(block), self._assignment(carried, block.results), "}"]
        for x, output in zip(carried, node.outputs):
            if output is not None:
                scope.adopt(output, scope.names[x])
        return "".join(lines)

    def _assignment(self, targets: list[Variable], values: list[Any]) -> str:
        pairs = [(self._scope.names[x], self._argument(value)) for x, value in zip(targets, values)]
        changed = [(name, value) for name, value in pairs if name != value.strip("()")]
        return f"{grouped([n for n, _ in changed])} = {grouped([v for _, v in changed])};" if changed else ""

    def _each(self, node: Node) -> str:
        """Calls every instance of a submodule in turn; the first arguments are what the previous one gave."""
        (submodule, *args), scope = node.args, self._scope
        carried = [x for x in node.outputs if x is not None]
        with scope.pinning(carried):
            lines = [f"let mut {scope.bind(x)} = {value};" for x, value in zip(carried, map(self._argument, args))]
            names, others = [scope.names[x] for x in carried], args[len(carried) :]
            with scope.block(Counter(variables(others))):
                arguments = ", ".join(names + [self._argument(arg) for arg in others])
        step = f"{grouped(names)} = layer.forward({arguments});"
        return f"{''.join(lines)} for layer in &{self._use(submodule)} {{ {step} }}"
