"""Finds the nodes that make up each call of a struct's instances."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pyburnonnx.ir.control import Dims, Loop, Push
from pyburnonnx.ir.graph import Block, Node, Origin, Variable, variables
from pyburnonnx.ir.values import Stored
from pyburnonnx.passes.structure.members import Instance, Layout, Member, Struct, Unit, Use
from pyburnonnx.passes.structure.uses import outer_uses


@dataclass(eq=False)
class Region:
    """Nodes that can run as one call: no path leaves them and comes back."""

    instance: Instance
    number: int  # it may use the results of regions with lower numbers
    division: "Division"
    nodes: dict[Node, None] = field(default_factory=dict)
    called: dict[Member, Use] = field(default_factory=dict)  # the first use of each layer and instance

    def starts_again(self, use: Use) -> bool:
        """Whether this begins another call, in a model that shares one block among its layers."""
        first = next(iter(self.called.values()), use)
        return first.member is use.member and first is not use


def divisions(block: Block, struct: Struct, layout: Layout) -> Iterator["Division"]:
    """Of `block` and of the blocks inside it, where they use the struct's weights."""
    division = Division(block, struct, layout)
    for node in block.nodes:
        for inner in node.blocks if node not in division.region_of else ():
            yield from divisions(inner, struct, layout)
    if division.regions:
        yield division


class Division:
    """A block's regions. Each has the nodes that use an instance's weights, and all that lie between those."""

    def __init__(self, block: Block, struct: Struct, layout: Layout) -> None:
        self.block, self._struct, self._layout = block, struct, layout
        self.regions: list[Region] = []
        self.region_of: dict[Node, Region] = {}
        self.results = set(variables(block.results))
        self.users = defaultdict[Variable, list[Node]](list)
        self._producers: dict[Variable, Node] = {}
        self._sources: dict[Node, list[Node]] = {}
        self._level: dict[Node, int] = {}  # the number of the last region that a node depends on
        self._movable: set[Node] = set()  # any region may take these
        self._loop_owners: dict[Origin | None, set[Instance | None]] = {}
        self._after_loops: set[Node] = set()
        for node in block.nodes:
            self._visit(node)
        if self.regions and not struct.is_one_product:
            self._grow_alike()

    def _visit(self, node: Node) -> None:
        used = dict.fromkeys(outer_uses(node))
        for x in used:
            self.users[x].append(node)
        self._sources[node] = [self._producers[x] for x in used if x in self._producers]
        self._level[node] = max((self._level[source] for source in self._sources[node]), default=0)
        self._producers.update(dict.fromkeys(node.defined, node))
        if node.op.effect.must_run or isinstance(node.op, Push):
            return
        targets, products, inner = self._layout.targets, self._layout.products, list(Block(nodes=[node]).walk())
        called = [products.get(x) or Use(targets[x]) for x in inner if x in targets or x in products]
        members = [*(use.member for use in called), *(self._layout.homes[x] for x in self._weights(node))]
        owners = {member.within(self._struct) for member in members if not self._can_pass(member)}
        # A pass may replace an operator's own loop together with what follows it, so no call comes between them.
        if isinstance(node.op, Loop) and node.op.purpose:
            self._loop_owners[node.origin] = {*owners}
        elif not isinstance(node.op, Dims) and self._follows_own_loop(node):
            self._after_loops.add(node)
            owners |= self._loop_owners[node.origin]
        if not owners:
            self._movable.add(node)
        elif len(owners) == 1 and (instance := owners.pop()):
            self._enter(node, instance, called)

    def _follows_own_loop(self, node: Node) -> bool:
        sources = (source for source in self._sources[node] if source.origin == node.origin)
        return node.origin in self._loop_owners and any(x.blocks or x in self._after_loops for x in sources)

    def _weights(self, node: Node) -> Iterator[Stored]:
        """Those that it takes as operands, and not as part of a layer."""
        for inner in Block(nodes=[node]).walk():
            is_layer = isinstance(self._layout.targets.get(inner), Unit) and not inner.blocks
            used = inner.op.operands()[: 1 if is_layer else None]
            used += [x for block in inner.blocks for x in variables(block.results)]
            yield from (x for x in used if isinstance(x, Stored))

    def _can_pass(self, member: Member) -> bool:
        """Whether a method may take it as an argument: a table that all layers read has to be held above them."""
        return isinstance(member, Unit) and member.is_shared and member.within(self._struct) is None

    def _enter(self, node: Node, instance: Instance, called: list[Use]) -> None:
        region = self.regions[-1] if self.regions else None
        goes_on = region and region.instance is instance and not any(map(region.starts_again, called[:1]))
        if not (region and goes_on and (nodes := self._with_steps_to(node, region))):
            region, nodes = Region(instance, len(self.regions) + 1, self), [node]
            self.regions.append(region)
        self._level[node] = region.number
        self._take(region, nodes)
        if isinstance(node.op, Loop) and node.op.purpose:
            self._take(region, [x for x in self._sources[node] if x.op.name == "no_items" and self._is_free(x)])
        region.called |= {use.member: use for use in called if use.member not in region.called}

    def _take(self, region: Region, nodes: list[Node]) -> None:
        region.nodes.update(dict.fromkeys(nodes))
        self.region_of.update(dict.fromkeys(nodes, region))

    def _is_free(self, node: Node) -> bool:
        return node in self._movable and node not in self.region_of

    def _with_steps_to(self, node: Node, region: Region) -> list[Node]:
        """`node`, and what lies between the region and it; nothing if some of that cannot move."""
        steps, seen = [node], {node}
        for step in steps:
            for source in self._sources[step]:
                if self._level[source] == region.number and source not in region.nodes and source not in seen:
                    if not self._is_free(source):
                        return []
                    seen.add(source)
                    steps.append(source)
        return steps

    def _grow_alike(self) -> None:
        """An operation that follows or precedes every call joins them: an activation, a sum, or a cut of the mask."""
        most = max(len(region.called) for region in self.regions)
        whole = [region for region in self.regions if 2 * len(region.called) >= most]
        for offers in (self._after, self._before) if len(whole) > 1 else ():
            while self._grow(whole, offers):
                pass

    def _grow(self, regions: list[Region], offers: Callable[[Region], Iterator[list[Node]]]) -> bool:
        choices = [{nodes[0].op.name: nodes for nodes in reversed(list(offers(region)))} for region in regions]
        name = next((name for name in choices[0] if all(name in others for others in choices)), None)
        if name is None:
            return False
        for region, choice in zip(regions, choices):
            self._take(region, choice[name])
        return True

    def _after(self, region: Region) -> Iterator[list[Node]]:
        for user in (user for node in region.nodes for x in node.defined for user in self.users[x]):
            follows = self._is_free(user) and self._level[user] == region.number and not isinstance(user.op, Dims)
            if follows and (nodes := self._with_steps_to(user, region)):
                yield nodes

    def _before(self, region: Region) -> Iterator[list[Node]]:
        for source in (source for node in region.nodes for source in self._sources[node]):
            if self._is_free(source) and not any(self.escapes(x, region) for x in source.defined):
                yield [source]

    def escapes(self, x: Variable, region: Region) -> bool:
        """Whether something outside the region uses `x`."""
        return x in self.results or any(user not in region.nodes for user in self.users[x])

    def replace(self, calls: dict[Region, list[Node]]) -> None:
        """Put these nodes in the place of their regions."""
        stages: list[list[Node]] = [[] for _ in range(len(self.regions) + 1)]
        for region in self.regions:
            stages[region.number] += calls.get(region) or [node for node in self.block.nodes if node in region.nodes]
        for node in self.block.nodes:
            if node not in self.region_of:
                stages[self._level[node]].append(node)
        self.block.nodes = [node for stage in stages for node in stage]
