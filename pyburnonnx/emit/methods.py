"""The structs as Rust. A method reaches any field below its own struct."""

from pyburnonnx.emit.constructors import Constructor
from pyburnonnx.emit.spelling import ELEMENT, Reference
from pyburnonnx.emit.structs import Function, Struct
from pyburnonnx.ir.graph import Block, Node, Variable
from pyburnonnx.ir.modules import IfPresent, Setting
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure import members
from pyburnonnx.passes.structure.members import Instance, Layout, Member
from pyburnonnx.targets.target import Target

UNWRAP = '.as_ref().expect("this instance has the layer")'


class Code:
    """The body of one of a struct's functions."""

    def __init__(self, body: Block, struct: members.Struct, layout: Layout) -> None:
        self.body, self._struct, self._layout = body, struct, layout
        self._guarded = {
            call for node in body.walk() if isinstance(node.op, IfPresent) for call in node.blocks[0].nodes
        }

    def field_of(self, subject: Node | Variable) -> Reference | None:
        if isinstance(subject, Setting):
            return Reference(subject.hint, False, f"self.{subject.hint}")
        member = self._layout.targets.get(subject) if isinstance(subject, Node) else None
        if isinstance(subject, Stored):
            member = self._layout.homes[subject]
        if member is None:
            return None
        access = "self" + "".join(map(_step, member.chain(self._struct)))
        if isinstance(subject, Node) and isinstance(subject.op, IfPresent):
            access = access.removesuffix(UNWRAP)
        is_named = isinstance(member.owner, Instance) and member.step not in member.owner.struct.unnamed
        return Reference(str(member.step), is_named, ELEMENT if subject in self._guarded else access)


def _step(member: Member) -> str:
    if isinstance(member.step, int):
        return f"[{member.step}]"
    return f".{member.step}{UNWRAP * member.is_optional}"


def structs_of(layout: Layout, target: Target, marking: str | None) -> list[Struct]:
    """The model comes first, and each struct before those that it holds."""
    constructors: dict[members.Struct, Constructor] = {}
    structs = []
    for struct in layout.structs:
        constructor = constructors[struct] = Constructor(struct, constructors, target)
        bodies = {"forward": layout.body} if struct is layout.model.struct else {}
        bodies |= {method.name: method.body for method in struct.methods}
        functions = [
            Function(name, Code(body, struct, layout), target, marking, is_entry=body is layout.body)
            for name, body in bodies.items()
        ]
        structs.append(Struct(struct.name, constructor.fields, functions, constructor.settings, constructor.parameters))
    return structs[::-1]
