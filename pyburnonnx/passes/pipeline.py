"""The order of the passes."""

import os
from collections.abc import Container

from pyburnonnx.ir.builder import building
from pyburnonnx.ir.graph import Block
from pyburnonnx.ir.modules import every_block
from pyburnonnx.ir.verify import verify
from pyburnonnx.passes.rewriting import Findings, Rewriter, Rules
from pyburnonnx.passes.simplify import attention, patterns
from pyburnonnx.passes.simplify.aliases import remove_aliases
from pyburnonnx.passes.simplify.caches import Likeness, grow_in_place, share_heads
from pyburnonnx.passes.simplify.chains import fuse_chains
from pyburnonnx.passes.simplify.dead_code import remove_dead_code, uses_and_sizes
from pyburnonnx.passes.simplify.forests import walk_with_helper, walk_with_kernels
from pyburnonnx.passes.simplify.halves import compute_in_f32
from pyburnonnx.passes.simplify.infinities import spell_out_infinities
from pyburnonnx.passes.simplify.integers import keep_integers
from pyburnonnx.passes.simplify.late_attention import drop_causal_masks, fuse_attention
from pyburnonnx.passes.simplify.narrow_products import keep_operands_narrow
from pyburnonnx.passes.simplify.near_misses import near_misses
from pyburnonnx.passes.simplify.once import can_keep_decoded, decode_once
from pyburnonnx.passes.simplify.recurrences import fuse_recurrences
from pyburnonnx.passes.simplify.selection import shorten_selections
from pyburnonnx.passes.structure import weights, zero_points
from pyburnonnx.passes.structure.members import Layout
from pyburnonnx.passes.structure.methods import make_methods, structs_inside_forests, structs_of_one_direction
from pyburnonnx.passes.structure.partition import split_long_functions
from pyburnonnx.passes.structure.ports import group_ports
from pyburnonnx.passes.structure.projections import store_by_column
from pyburnonnx.passes.structure.schedule import schedule
from pyburnonnx.passes.structure.structs import find_structs
from pyburnonnx.settings import Settings


def _check(body: Block, after: str) -> None:
    if os.environ.get("PYBURNONNX_VERIFY_IR"):
        verify(body, after)


def optimise(body: Block, settings: Settings) -> Findings:
    """Find the layers, and move constant arithmetic into their weights."""
    findings = Findings()

    def clean_up() -> None:
        remove_aliases(body)
        _check(body, "removing aliases")
        remove_dead_code(body, uses_and_sizes)
        _check(body, "removing dead code")

    def rewrite(rules: Rules) -> None:
        before = findings.made.total()
        Rewriter(body, rules, findings)
        if findings.made.total() > before:
            _check(body, "rewriting")
            clean_up()

    _check(body, "tracing")
    clean_up()
    with building(settings):
        rewrite(weights.BIASES)
        if settings.simplify:
            rewrite(weights.RESHAPES)
            rewrite(patterns.RULES)
            rewrite(weights.RESHAPES)
            rewrite(attention.HEADS)
            rewrite(weights.tie_weights(body))
            rewrite(weights.RULES)
        rewrite(zero_points.RULES)
    remove_dead_code(body)
    _check(body, "removing unused sizes")
    if settings.simplify:
        schedule(body)
        store_by_column(body)
        _check(body, "scheduling")
        findings.missed = list(near_misses(body))
    return findings


def structure(body: Block, settings: Settings) -> Layout:
    """Make the tree of modules, which fixes every key."""
    tree = _structs_and_methods(body, settings)
    with building(settings):
        for block in every_block(body):
            spell_out_infinities(block)
        compute_in_f32(body)
        for block in () if settings.kernels else every_block(body):  # the kernels fuse attention first
            keep_operands_narrow(block)
    _check(body, "spelling out infinities and widening halves")
    if settings.simplify and not settings.kernels:
        for block in every_block(body):
            walk_with_helper(block)
        _check(body, "walking trees on the host")
    return tree


def _structs_and_methods(body: Block, settings: Settings) -> Layout:
    layout = Layout(body)
    find_structs(layout)
    halves, tables = structs_of_one_direction(layout), structs_inside_forests(layout)
    for struct in layout.structs[:-1]:
        # Across a call, the kernels neither fuse steps into a quantised product, nor run two directions at once.
        if struct not in tables and not (settings.kernels and (struct.is_one_product or struct in halves)):
            make_methods(struct, layout)
            _check(body, "making methods")
    remove_dead_code(body)
    schedule(body)
    group_ports(layout)
    for method in layout.model.struct.methods:
        remove_dead_code(method.body)
    _check(body, "grouping ports")
    for struct in layout.structs if settings.partition else ():
        split_long_functions(struct, layout)
    _check(body, "splitting long functions")
    return layout


def fuse(body: Block, tree: Layout, settings: Settings, growing: Container[Likeness] = ()) -> None:
    """Prepare for the kernels. These passes work inside one module, so they move no key."""
    with building(settings):
        for block in every_block(body):
            if settings.simplify:
                fuse_attention(block)
            keep_operands_narrow(block)
    _check(body, "fusing attention and keeping operands narrow")
    for block in every_block(body):
        grow_in_place(block, growing)
        share_heads(block)
        drop_causal_masks(block)
    _check(body, "keeping caches in place")
    for block in every_block(body):
        fuse_recurrences(block)
        walk_with_kernels(block)
    for block in every_block(body):
        shorten_selections(block)
    _check(body, "replacing loops and selections")
    keep_integers(every_block(body))
    _check(body, "keeping integers")
    keeps_all = can_keep_decoded(tree.weights().values())
    for block in every_block(body):
        decode_once(block, keeps_all)
    _check(body, "decoding weights once")
    for block in every_block(body):
        fuse_chains(block)
    _check(body, "fusing chains")
