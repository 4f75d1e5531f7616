"""The order of the passes."""

from pyburnonnx.ir.builder import building
from pyburnonnx.ir.graph import Block, every_block
from pyburnonnx.passes import patterns, weights
from pyburnonnx.passes.aliases import remove_aliases
from pyburnonnx.passes.dead_code import remove_dead_code, uses_and_sizes
from pyburnonnx.passes.kernels import use_kernels
from pyburnonnx.passes.modules import Modules
from pyburnonnx.passes.once import can_keep_decoded, decode_once
from pyburnonnx.passes.partition import partition
from pyburnonnx.passes.repeats import fold_repeats
from pyburnonnx.passes.rewriting import Findings, Rewriter, Rules
from pyburnonnx.passes.schedule import schedule
from pyburnonnx.passes.stock import use_best_calls
from pyburnonnx.settings import Settings


def optimise(body: Block, settings: Settings) -> Findings:
    findings = Findings()

    def rewrite(rules: Rules) -> None:
        before = findings.made.total()
        Rewriter(body, rules, findings)
        if findings.made.total() > before:
            remove_aliases(body)
            remove_dead_code(body, uses_and_sizes)

    remove_aliases(body)
    remove_dead_code(body, uses_and_sizes)
    with building(settings):
        rewrite(weights.BIASES)
        if settings.simplify:
            rewrite(weights.RESHAPES)
            rewrite(patterns.RULES)
            rewrite(weights.RESHAPES)
            rewrite(patterns.HEADS)
            rewrite(weights.tie_weights(body))
            rewrite(weights.RULES)
    remove_dead_code(body)
    if settings.simplify:
        schedule(body)
        findings.missed = list(patterns.near_misses(body))
    if not settings.kernels:
        use_best_calls(body)
    return findings


def structure(body: Block, settings: Settings) -> None:
    """Make a tree of modules. A chain of kernels must end with its module, so they are chosen last."""
    keeps_decoded = settings.kernels and can_keep_decoded(body)
    if settings.partition:
        modules = Modules(body, settings)
        if settings.simplify:
            fold_repeats(body, modules)
        partition(body, modules)
    if keeps_decoded:
        for block in every_block(body):
            decode_once(block)
    if settings.kernels:
        for block in every_block(body):
            use_kernels(block)
