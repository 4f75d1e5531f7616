"""The whole pipeline for one model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from pyburnonnx.emit import burnpack, dumps
from pyburnonnx.emit.interface.module import needs_of_inputs
from pyburnonnx.emit.mark import flags_of, mark_of
from pyburnonnx.emit.seals import in_out_dir
from pyburnonnx.emit.source import Loading, Source
from pyburnonnx.errors import UnsupportedModelError, UsageError, printable, quoted, stage
from pyburnonnx.files import Content
from pyburnonnx.frontend.load import Model, ModelSource, load
from pyburnonnx.ir.modules import every_node
from pyburnonnx.ir.printing import program_text
from pyburnonnx.ir.program import Program
from pyburnonnx.passes.interface.limits import set_limits
from pyburnonnx.passes.interface.state import find_state
from pyburnonnx.passes.pipeline import fuse, optimise, structure
from pyburnonnx.passes.rewriting import Findings
from pyburnonnx.passes.simplify.caches import growing_nodes
from pyburnonnx.passes.structure.members import Layout
from pyburnonnx.progress import note, report
from pyburnonnx.settings import LoadStrategy, Settings, WeightType
from pyburnonnx.targets import literals
from pyburnonnx.trace.program import trace
from pyburnonnx.trace.size_names import flag_name

# Helpers that wait for the device, because a size, a branch or a search needs a tensor's values.
READ_BACK = {"read_scalar", "read_values", "nonzero", "unique_rows", "reinterpret", "split_at_lengths", "zip_map"}
READ_BACK |= {"non_max_suppression", "roi_align", "max_roi_pool", "couple_pairs"}
READ_BACK |= {"pick_strings", "format_floats", "format_integers", "count_sorted_grams", "zip_named_scores"}
READ_BACK |= {"find_integers", "format_six_decimals", "hash_numbers", "sum_over_axes", "decode_image"}

# Helpers that call other crates.
CRATES = {"match_strings": ["regex"], "tokenize_matches": ["regex"], "tokenize_between": ["regex"]}
CRATES |= {"decode_image": ["hayro-jpeg2000", "image", "libjpeg-turbo-rs"]}


@dataclass
class Conversion:
    model: Model
    settings: Settings
    program: Program
    findings: Findings
    tree: Layout
    source: Source

    @cached_property
    def weights_mark(self) -> str:
        return mark_of(self.model, self.settings)

    @stage("writing the Rust")
    def rust(
        self,
        weights_path: str | None = None,
        embedded_path: str = '"model.bpk"',
        strategy: LoadStrategy | None = None,
        marking: str | None = None,
        named_values: bool = True,
        shares_loader: bool = False,
    ) -> str:
        """`marking` is a value of the model; the statement that computes it gets a mark before it.

        A program that only calls `forward` compiles sooner without `named_values`. So does one of many models if each
        `shares_loader`, the module `crate::weights`.
        """
        source = self.source if marking is None else Source(self.program, self.tree, self.settings, marking)
        strategy = strategy or self.settings.load_strategy
        prefix = "" if shares_loader else None
        loading = Loading(strategy, weights_path, embedded_path, self.weights_mark, flags_of(self.settings), prefix)
        return source.pieces(self.model.name, loading, named_values).joined()

    def weights(self) -> Content:
        if self.settings.weights is not WeightType.F32 and not self.source.only_f32:
            raise UsageError("only a model whose float weights are all f32 can store them in another type")
        return partial(
            stage("writing the weights")(burnpack.write),
            weights=self.source.weights(),
            mark=self.weights_mark,
            flags=flags_of(self.settings),
            precision=self.settings.weights,
        )

    @stage("writing the files")
    def files(self, folder: Path, stem: str | None = None) -> dict[Path, Content]:
        """What `convert` writes into `folder`."""
        stem = stem or Path(self.model.name).stem
        weights = folder / f"{stem}.bpk"
        built = in_out_dir(weights)
        path = f'concat!(env!("OUT_DIR"), {literals.string(f"/{built.as_posix()}")})' if built else None
        rust = self.rust(path, literals.string(weights.name))
        contents = {weights: self.weights(), folder / f"{stem}.rs": rust}
        if self.settings.development:
            contents[folder / f"{stem}.onnx.txt"] = dumps.HEADER + dumps.onnx_text(self.model.graph)
            contents[folder / f"{stem}.graph.txt"] = dumps.HEADER + program_text(self.program.body)
        return contents

    def crates(self) -> set[str]:
        """Those that the Rust needs besides Burn's and `half`."""
        return {name for node in every_node(self.program.body) for name in CRATES.get(node.op.name, ())}

    def read_backs(self) -> list[str]:
        """The places at which `forward` reads a tensor back from the device."""
        origins = (node.origin for node in every_node(self.program.body) if node.op.name in READ_BACK)
        places = (
            f"{printable(o.op)} {quoted(o.name or o.outputs[0])}" if o and o.op else "a scalar output" for o in origins
        )
        return list(dict.fromkeys(places))


def convert(
    source: ModelSource | Model, settings: Settings, *, flat: Callable[[Program], object] | None = None
) -> Conversion:
    """`flat` may look at, or add to, the program before it is split into modules."""
    report("reading the model")
    with stage("reading the model"):
        model = source if isinstance(source, Model) else load(source)
    report("tracing")
    with stage("tracing the model"):
        program = trace(model, settings)
    with stage("finding the state and the limits of the inputs"):
        program.state = find_state(model.graph, program, settings.state)
        set_limits(program)
        _check_fixed_sizes(model, settings, program)
        _note_guessed_sizes(program)
        growing = growing_nodes(program)
    report("simplifying")
    with stage("simplifying the graph", "--no-simplify" if settings.simplify else ""):
        findings = optimise(program.body, settings)
    if flat:
        flat(program)
    with stage("dividing the graph into modules", "--no-partition" if settings.partition else ""):
        tree = structure(program.body, settings)
    if settings.kernels:
        with stage("fusing steps for the kernels", "--no-kernels"):
            fuse(program.body, tree, settings, growing)
    report("writing")
    with stage("writing the Rust", "--no-kernels" if settings.kernels else ""):
        return Conversion(model, settings, program, findings, tree, Source(program, tree, settings))


def _check_fixed_sizes(model: Model, settings: Settings, program: Program) -> None:
    """Refuse `--dim` if no input could then meet the limits."""
    if not settings.dims or program.limits.can_be_met:
        return
    flags = " ".join(printable(f"--dim {name}={size}") for name, size in settings.dims.items())
    with suppress(UnsupportedModelError):
        set_limits(program := trace(model, replace(settings, dims={})))
    needs = [text for texts in needs_of_inputs(program, settings).values() for text in texts if "index" not in text]
    raise UsageError(f"the model cannot run with {flags}" + (f": it needs {', '.join(needs[:8])}" if needs else ""))


def _note_guessed_sizes(program: Program) -> None:
    guesses = {
        flag_name(port := program.inputs[x.input], axis): f"{size.fixed} for axis {axis} of {quoted(port.name)}"
        for x in reversed(program.state.values)
        for axis, size in enumerate(x.empty)
        if size.is_guess
    }
    for name, guess in sorted(guesses.items()):
        flag = f"--dim {printable(name)}=SIZE"
        note(f"the model does not decide a size of its state, so State::empty takes {guess}; set it with {flag}")
