"""Calls inner submodules directly, past those that would only hand values on.

With hundreds of inputs, layout 1 nests submodules ever deeper around the inputs' checks. The structs stay, because
the keys name them. But if each took every value that is needed further in, the code would grow with their square.
"""

from collections.abc import Iterator
from dataclasses import replace

from pyburnonnx.ir.graph import Block, Node
from pyburnonnx.ir.modules import Call, Submodule
from pyburnonnx.passes.structure.fields import Module, Tree


def take_shortcuts(tree: Tree) -> None:
    def flattened(nodes: list[Node], via: tuple[Submodule, ...]) -> Iterator[Node]:
        for node in nodes:
            if not isinstance(node.op, Call):
                yield node
            elif _only_hands_on(module := tree.modules[node.op.submodule.type]):
                inner, module.body = module.body.nodes, Block()  # without results, it gets no `forward`
                yield from flattened(inner, (*via, node.op.submodule))
            else:
                yield replace(node, op=replace(node.op, via=via)) if via else node

    tree.root.body.nodes = list(flattened(tree.root.body.nodes, ()))


def _only_hands_on(module: Module) -> bool:
    """Whether it holds nothing but single submodules, and was formed around checks."""
    contents = [field.content for field in module.fields]
    holds_only_parts = bool(contents) and all(isinstance(x, Submodule) and len(x.instances) == 1 for x in contents)
    return holds_only_parts and any(node.op.effect.must_run for node in module.body.nodes)
