"""Writes the body of one function."""

import math
from collections import Counter
from collections.abc import Callable, Collection

from pyburnonnx.emit.loops import elements_of, item_name, step_of, updated_in_place
from pyburnonnx.emit.nesting import nested_values
from pyburnonnx.emit.scope import Scope
from pyburnonnx.emit.spelling import ELEMENT, Code, Spelling
from pyburnonnx.ir.control import If, Loop, Once, Push
from pyburnonnx.ir.graph import Argument, Block, Compound, Node, Variable
from pyburnonnx.ir.modules import Call, CallInTurn, IfPresent, Method, Setting
from pyburnonnx.ir.scalars import Native, Scalar, Size
from pyburnonnx.ir.values import Maps, ShapeArray, Stored, Tensor
from pyburnonnx.names import identifier
from pyburnonnx.targets import literals
from pyburnonnx.targets.expression import Filling, holes
from pyburnonnx.targets.literals import grouped
from pyburnonnx.targets.target import Target

MARK = "marked!();"
LONGEST_NAME = 12  # characters of a name that a variable takes from a field
# By the name of an operation. After these, a tensor is something new, and does not keep its name.
NEW_MEANINGS = {"gather": "", "matmul": "", "call": "", "attention": "context"}
NAMES_OF_SCALARS = {"less": "is_less", "equal": "is_equal", "min": "length", "len": "length"}


class Body:
    def __init__(
        self, module: Code, target: Target, reserved: Collection[str], marking: str | None, is_entry: bool
    ) -> None:
        """The tensors that an entry takes and gives have the model's own types, also where the device lacks those."""
        self._entry = module.body if is_entry else None
        self._marking, self._marked = marking, False
        self._module, self._target, block = module, target, module.body
        self._spelling = Spelling(module, target)
        self._scope = Scope(self._spelling.uses(block), reserved)
        self._nested: dict[Variable, Node] = {}
        self._mutable: set[Variable] = set()
        # Names for the result of the current statement: what it has become, if anything new, and what it was.
        self._meaning: str | None = None
        self._inherited = ""
        needs_device = any("{options}" in expression.template for expression in self._spelling.expressions.values())
        tensors = (x for x in block.parameters if isinstance(x, Tensor) and x.is_on_device and needs_device)
        self._device_source = next(tensors, None)
        self.holds_device = needs_device and self._device_source is None
        self.parameters = self._parameters(block)
        self.result = grouped([target.type_of(x) for x in block.results])
        self.text = (
            "" if self._device_source is None else f"let device = {self._scope.names[self._device_source]}.device();"
        )
        self.text += "".join(map(self._admission, block.parameters)) if is_entry else ""
        self.text += self._with_results(block, self._with_mark)

    def _parameters(self, block: Block) -> list[str]:
        with self._scope.pinning(block.parameters):
            for x in block.parameters:
                name = self._scope.bind(x)
                if not self._scope.remaining[x] and x is not self._device_source:
                    self._scope.adopt(x, f"_{name}")
        return [f"{self._scope.names[x]}: {self._target.type_of(x)}" for x in block.parameters]

    def _admission(self, x: Variable) -> str:
        name, is_needed = self._scope.names[x], self._target.narrow_type(x) and self._scope.remaining[x]
        return self._target.text(f"let {name} = $admitted({name});") if is_needed else ""

    def _statements(self, block: Block) -> str:
        return "".join(self._each_statement(block))

    def _with_results(self, block: Block, marked: Callable[[str], str] = str) -> str:
        """Clippy objects to a value that is named only to be returned."""
        statements, result = self._each_statement(block), marked(self._results(block) if block.results else "")
        if (
            statements
            and statements[-1].startswith(start := f"let {result.strip('()')} = ")
            and statements[-1][-1] == ";"
        ):
            result = statements.pop().removeprefix(start).removesuffix(";")
        return "".join(statements) + result

    def _each_statement(self, block: Block) -> list[str]:
        self._nested |= nested_values(block, self._spelling, self._module)
        self._mutable |= updated_in_place(block, self._spelling)
        nodes = (node for node in block.nodes if self._nested.keys().isdisjoint(node.outputs))
        return list(filter(None, (self._with_mark(self._statement(node)) for node in nodes)))

    def _with_mark(self, statement: str) -> str:
        marked, self._marked = self._marked, False
        return MARK + statement if marked else statement

    def _results(self, block: Block) -> str:
        return grouped([self._delivered(x) if block is self._entry else self._argument(x) for x in block.results])

    def _delivered(self, x: Argument) -> str:
        value, dtype = self._argument(x), self._target.narrow_type(x)
        return f"{self._target.text('$converted')}({value}, {self._target.text(dtype)})" if dtype else value

    def _statement(self, node: Node) -> str:
        match node.op:
            case Loop():
                return self._loop(node, node.op)
            case CallInTurn():
                return self._in_turn(node, node.op)
            case Push(items, item):
                vector, value = self._argument(items, "ref"), self._argument(item)
                self._scope.adopt(node.defined[0], vector)
                return f"{vector}.push({value});"
        self._meaning, self._inherited = None, ""
        text, expression = self._expression(node), self._spelling.expressions[node]
        if not node.outputs:
            return f"{text};"
        names = [f"mut {name}" if x in self._mutable else name for x, name in zip(node.outputs, self._bind(node))]
        pattern = f"[{', '.join(names)}]" if expression.gives_array else grouped(names)
        annotation = f": {grouped([self._target.type_of(x) for x in node.outputs])}" if expression.annotated else ""
        return "" if pattern + annotation == text.strip("()") else f"let {pattern}{annotation} = {text};"

    def _bind(self, node: Node) -> list[str]:
        first = node.outputs[0]
        are_values = isinstance(first, ShapeArray | Maps) or (isinstance(first, Scalar) and not first.is_size)
        for_scalars = [NAMES_OF_SCALARS.get(node.op.name, "value" if are_values else "size")]
        if self._meaning is None:
            wishes = [self._inherited, "x"]  # a value that is only rearranged or adjusted keeps its name
        else:
            name = "_".join(self._meaning.split("_")[-2:]) if len(self._meaning) > LONGEST_NAME else self._meaning
            wishes = ["x", name if name[:1].isalpha() else ""]
        return [
            self._scope.bind(x, *(for_scalars if isinstance(x, Scalar) else wishes))
            if x is not None and self._scope.remaining[x]
            else "_"
            for x in node.outputs
        ]

    def _expression(self, node: Node) -> str:
        if isinstance(node.op, If):
            return self._branch(node, self._argument(node.op.condition))
        if isinstance(node.op, IfPresent):
            return self._branch(node, f"let Some({ELEMENT}) = &{self._access(node)}")
        if self._marking is not None and not isinstance(node.op, Call):
            self._marked |= any(self._marking in x.labels for x in node.defined)
        if isinstance(node.op, Once):
            return self._once(node, node.op)
        expression, pieces = self._spelling.expressions[node], []
        for text, hole, style in holes(expression.template):
            pieces.append(text)
            if isinstance(hole, int):
                pieces.append(self._argument(expression.args[hole], style))
            elif hole:
                pieces.append(self._detail(hole, node.defined[0]))
        if field := self._module.field_of(node):
            self._meaning = field.name if field.is_meaningful else ""
        else:
            self._meaning = NEW_MEANINGS.get(node.op.name, self._meaning)
        return "".join(pieces)

    def _detail(self, hole: str, output: Variable) -> str:
        assert isinstance(output, Tensor)
        match hole:
            case "options":
                return self._target.options(output, "&self.device" if self.holds_device else "&device")
            case "Tensor":
                return f"Tensor::{literals.tensor_arguments(output.dtype, output.rank, self._target.generic)}"
            case "rank":
                return str(max(output.rank, 1))
        return self._target.text(f"$DType::{output.dtype.on_device.name}")

    def _argument(self, arg: Filling, style: str = "") -> str:
        """Operands are bracketed; the formatter drops the brackets that are not needed."""
        if arg is None:
            return "None"
        if style == "some":
            return f"Some({self._argument(arg)})"
        match arg:
            case Variable():
                return f"({self._use(arg, borrow=style == 'ref')})"
            case str():
                return literals.string(arg) if style == "text" else arg
            case list():
                return f"[{', '.join(self._argument(part, style) for part in arg)}]"
            case tuple():
                return f"({', '.join(self._argument(part, style) for part in arg)})"
            case Native(Size() as size, dtype):
                return f"({literals.polynomial(size, literals.scalar_type(dtype), self._use)})"
            case Native(Scalar() as scalar):
                return f"({self._use(scalar)})"
            case Native(number, dtype) if not isinstance(number, Size | Scalar):
                return f"({literals.typed_number(number, dtype)})"
            case Size():
                return f"({literals.polynomial(arg, style or 'usize', self._use)})"
        assert not isinstance(arg, Compound)
        return f"({literals.number(arg, style if style == 'f32' and not math.isfinite(arg) else '')})"

    def _use(self, x: Variable, borrow: bool = False) -> str:
        if isinstance(x, Stored | Method | Setting) and (field := self._module.field_of(x)):
            return field.access + self._reading(x) if isinstance(x, Stored) else field.access
        last = self._scope.consume(x)
        if x in self._nested:
            return self._expression(self._nested[x])
        name = self._scope.names[x]
        if last and not self._inherited and isinstance(x, Tensor):
            self._inherited = name
        return name if last or borrow or isinstance(x, Scalar | ShapeArray) else f"{name}.clone()"

    def _reading(self, weight: Stored) -> str:
        if not self._target.narrow_type(weight):
            return ".val()"
        self._target.needs.add("Unpacked")
        return ".unpacked()"

    def _branch(self, node: Node, condition: str) -> str:
        first, second = node.blocks
        unseen = Counter[Variable]()
        unseen.subtract(self._spelling.uses(second))  # in the first arm, the second one's uses never come
        arms = []
        for block, adjustment in ((first, unseen), (second, Counter[Variable]())):
            with self._scope.block(adjustment):
                arms.append(self._with_results(block))
        return f"if {condition} {{ {arms[0]} }}" + (f" else {{ {arms[1]} }}" if arms[1] else "")

    def _once(self, node: Node, op: Once) -> str:
        weights, (block,) = grouped([self._argument(x) for x in op.weights]), node.blocks
        fields = map(self._module.field_of, op.weights)
        wishes = [
            identifier(field.name.rpartition("_")[2]) if field and field.is_meaningful else "" for field in fields
        ]
        with self._scope.block(Counter()):
            with self._scope.pinning(block.parameters):
                names = grouped([self._scope.bind(x, wish) for x, wish in zip(block.parameters, wishes)])
            statements, result = self._statements(block), self._results(block)
        closure = f"|{names}| {{ {statements}{result} }}" if statements else f"|{names}| {result}"
        self._meaning, self._inherited = None, "weight"
        return f"{self._target.text('$kernels::once')}({weights}, {closure})"

    def _loop(self, node: Node, op: Loop) -> str:
        count, (block,), scope = op.count, node.blocks, self._scope
        index, *carried = block.parameters
        own = {*block.parameters, *(x for inner in block.walk() for x in inner.outputs)}
        own.update(x for inner in block.walk() for nested in inner.blocks for x in nested.parameters)
        outer = Counter(x for x in dict.fromkeys(self._spelling.uses(block)) if x not in own)
        lines = []
        with scope.pinning(carried):
            for x, value, result in zip(carried, op.initial, block.results):
                text = self._argument(value)
                lines.append(f"let {'' if result is x else 'mut '}{scope.bind(x, 'state')} = {text};")
            # Rust would take an index that only meets casts for an i32.
            start = "0_usize" if scope.remaining[index] and (count is None or isinstance(count, int)) else "0"
            span = f"{start}.." + ("" if count is None else self._argument(count))
            with scope.block(outer):
                step = scope.bind(index) if scope.remaining[index] else "_"
                stop = f"if !{scope.names[carried[0]]} {{ break; }}" if op.until_false else ""
                endless = stop and count is None and step == "_"
                head = f"while {scope.names[carried[0]]} {{" if endless else f"for {step} in {span} {{ {stop}"
                lines += [head, self._statements(block), self._assignment(carried, block.results), "}"]
        for x, output in zip(carried, node.outputs):
            if output is not None:
                scope.adopt(output, scope.names[x])
        return "".join(lines)

    def _assignment(self, targets: list[Variable], values: list[Argument]) -> str:
        # One that stays as it is comes last, so that every other use of it is a clone.
        ordered = sorted(zip(targets, values), key=lambda pair: pair[0] is pair[1])
        pairs = [(self._scope.names[x], self._argument(value)) for x, value in ordered]
        changed = [(name, value) for name, value in pairs if name != value.strip("()")]
        return f"{grouped([n for n, _ in changed])} = {grouped([v for _, v in changed])};" if changed else ""

    def _access(self, node: Node) -> str:
        field = self._module.field_of(node)
        assert field
        return field.access

    def _in_turn(self, node: Node, op: CallInTurn) -> str:
        scope, given = self._scope, list(zip(op.inputs, op.sources))
        outputs = {k: x for k, x in enumerate(node.defined) if k in op.sources or scope.remaining[x]}
        items = {k: Variable(item_name(x.hint)) for k, (x, source) in enumerate(given) if source == "each"}
        results = {k: Variable(x.hint.rpartition(".")[2]) for k, x in outputs.items() if k not in op.sources}
        with scope.pinning([*outputs.values(), *items.values(), *results.values()]):
            lines = [self._carried(x, outputs[source]) for x, source in given if isinstance(source, int)]
            lines += [f"let mut {scope.bind(outputs[k])} = {self._target.text('$Vec::new()')};" for k in results]
            pattern, sequence, receiver = elements_of(op, self._access(node))
            sequence += "".join(f".zip({self._argument(op.inputs[k])})" for k in items)
            with scope.block(Counter(x for x, source in given if source == "same")):
                for item in items.values():
                    pattern = f"({pattern}, {scope.bind(item)})"
                named = items | {k: outputs[source] for k, source in enumerate(op.sources) if isinstance(source, int)}
                arguments = [
                    scope.names[named[k]] if k in named else self._argument(x) for k, x in enumerate(op.inputs)
                ]
                pushed = {scope.bind(x): scope.names[outputs[k]] for k, x in results.items()}
        receiving = outputs | results
        names = [scope.names[receiving[k]] if k in receiving else "_" for k in range(len(node.outputs))]
        step = step_of(names, f"{receiver}.{op.method.name}({', '.join(arguments)})", pushed)
        return f"{''.join(lines)} for {pattern} in {sequence} {{ {step} }}"

    def _carried(self, initial: Variable, x: Variable) -> str:
        """Declares the variable that a loop of calls updates. It takes over the name of its first value if it can."""
        value, name = self._argument(initial), self._scope.names.get(initial)
        if name is None or self._scope.remaining[initial]:
            return f"let mut {self._scope.bind(x)} = {value};"
        self._scope.adopt(x, name)
        return "" if initial in self._mutable else f"let mut {name} = {value};"
