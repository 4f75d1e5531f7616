"""`Inputs`, `Outputs` and the errors of `try_forward`."""

import re

import numpy as np
import onnx
import pytest

import pyburnonnx
from pyburnonnx.compiler import convert
from pyburnonnx.modelgen import settings_from
from pyburnonnx.parity.reference import Reference
from tests.support import decoders
from tests.support.models import Case, integers, normal, parse
from tests.support.mutations import mutations, outcome
from tests.support.named import Refused, serve
from tests.support.programs import cargo
from tests.support.projects import BURN, PRELUDE, write_project

IDS, TABLE = integers(0, 4, 2, 5), normal(9, 4)


def case(name, text, inputs, settings=None, **weights):
    return Case(name, parse(text, **weights), inputs, settings or {})


def lookup(name, indices, **weights):
    """`indices` makes `at` of `ids`."""
    text = f"(int64[batch, length] ids) => (y) {{ {indices} y = Gather(table, at) }}"
    return case(name, text, {"ids": IDS}, table=TABLE, **weights)


def step(make):
    model = make()
    caches = {port.name: normal(2, decoders.HEADS, 3, decoders.SIZE) for port in model.graph.input[2:]}
    inputs = {"ids": IDS[:, :1], "mask": np.ones((2, 4), int)} | caches
    return Case(make.__name__, model, inputs)


IMAGE = "(float[batch, 2, height, 4] image) => (y)"
RANGE = "length = Shape<start=1>(ids) stop = Squeeze(length) places = Range(zero, stop, one)"
CASES = [
    lookup("direct", "at = Identity(ids)"),
    lookup(
        "moved",
        "t = Transpose(ids) r = Reshape(t, flat) n = Cast<to=6>(r) at = Add(n, two)",
        flat=[-1],
        two=np.int32(2),
    ),
    lookup("counted", "real = Greater(ids, one) n = Cast<to=7>(real) at = CumSum(n, one)", one=1),
    lookup("per_row", f"{RANGE} at = Add(ids, places)", zero=0, one=1),
    lookup("positions", f"{RANGE} at = Add(places, two)", zero=0, one=1, two=2),
    lookup("sliced", "n = Shape<start=1>(ids) at = Slice(all, zero, n)", all=np.arange(40), zero=[0]),
    case(
        "elements",
        "(float[n, m] x, int64[k, 2] at) => (y, z) { y = GatherElements<axis=1>(x, at) z = GatherND(x, at) }",
        {"x": normal(3, 4), "at": integers(0, 3, 3, 2)},
    ),
    case(
        "windows",
        f"{IMAGE} {{ c = Conv<strides=[2, 1]>(image, w) y = Conv<dilations=[2, 1]>(c, w) }}",
        {"image": normal(2, 2, 17, 4)},
        w=normal(2, 2, 3, 2),
    ),
    case(
        "skip",
        f"""{IMAGE} {{ low = Conv<strides=[4, 1]>(image, w) high = ConvTranspose<strides=[4, 1]>(low, w)
            y = Concat<axis=1>(image, high) }}""",
        {"image": normal(2, 2, 8, 4)},
        w=normal(2, 2, 4, 1),
    ),
    case(
        "halves",
        f"""{IMAGE} {{ low = Conv<strides=[4, 1], pads=[3, 0, 0, 0]>(image, w)
            high = ConvTranspose<strides=[4, 1]>(low, w) y = Add(image, high) }}""",
        {"image": normal(2, 2, 8, 4)},
        w=normal(2, 2, 4, 1),
    ),
    case("patches", f"{IMAGE} {{ y = Reshape(image, shape) }}", {"image": normal(2, 2, 6, 4)}, shape=[0, 2, -1, 3, 4]),
    case(
        "batches",
        "(float[a, s, 4] x, float[b, t, u] z) => (y) { c = Concat<axis=1>(x, z) y = ArgMax<axis=1>(c) }",
        {"x": normal(2, 1, 4), "z": normal(2, 3, 4)},
    ),
    case(
        "branches",
        """(float[n] x, int64 rate) => (y) { fast = Equal(rate, high) y = If(fast) <
            then_branch = a () => (p) { p = Reshape(x, by_four) },
            else_branch = b () => (q) { q = Reshape(x, by_two) }> }""",
        {"x": normal(8), "rate": np.array(16000)},
        high=16000,
        by_four=[-1, 4],
        by_two=[-1, 2],
    ),
    case("fixed", "(float[n, 4] x) => (y) { y = Neg(x) }", {"x": normal(3, 4)}, {"dims": {"n": 3}}),
    case("items", "(seq(float[n, 4]) items) => (y) { y = ConcatFromSequence<axis=0>(items) }", {"items": [TABLE]}),
    case(
        "shaped",
        "(float[n] x, int64[3] shape) => (y) { y = Reshape(x, shape) }",
        {"x": normal(12), "shape": np.array([2, -1, 3])},
    ),
    step(decoders.concatenating),
    step(decoders.grouped),
]
BY_NAME = {case.name: case for case in CASES}
UNCOMPARED = {
    # A cast to i32 wraps these into range.
    r"holds -?\d{19}": ("moved", "grouped"),
    # onnxruntime's Concat ignores the sizes of an empty operand, and its attention crashes on some.
    r"= 0": ("batches", "concatenating", "grouped"),
    # It misreads such masks.
    r"mask holds": ("grouped",),
    # It broadcasts an axis that the model names like another, where `forward` insists on one size.
    r"mask\[0\] = 1": ("concatenating",),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    conversions = [convert(case.model, settings_from(case.settings | {"burn_version": BURN})) for case in CASES]
    return dict(zip(BY_NAME, serve(conversions, tmp_path_factory.mktemp("named"), "named")))


@pytest.mark.parametrize("name", [name for name in BY_NAME if name not in ("fixed", "items")])
def test_it_refuses_exactly_what_onnxruntime_refuses(name, served):
    model, given, reference = served[name], BY_NAME[name].inputs, Reference(BY_NAME[name].model)
    assert outcome(model, reference, given) == ("agrees", "")
    changes = mutations(model.conversion.program.inputs, given, [2, 4, 7, 10, 11, 12], [-12, -10, -1, 6, 7, 8, 9, 11])
    skipped = "|".join(pattern for pattern, names in UNCOMPARED.items() if name.startswith(names)) or "^$"
    outcomes = {change: outcome(model, reference, x) for change, x in changes if not re.search(skipped, change)}
    assert {change: x for change, x in outcomes.items() if x[0] not in ("agrees", "both refuse")} == {}
    assert {x[0] for x in outcomes.values()} == {"agrees", "both refuse"}


@pytest.mark.parametrize(
    ("name", "changes", "error"),
    [
        ("direct", {"ids": IDS.astype(np.int32)}, ("ids", "dtype I32", "dtype I64")),
        ("direct", {"ids": IDS * 0 + 9}, ("ids", "index 9", "-9 <= index <= 8")),
        ("moved", {"ids": IDS * 0 + 7}, ("ids", "index 7", "-11 <= index <= 6")),
        ("counted", {"ids": np.full((1, 9), 2)}, ("ids", "derived index 9", "-9 <= derived index <= 8")),
        ("positions", {"ids": np.ones((1, 8), int)}, ("ids", "length = 8", "length <= 7")),
        ("windows", {"image": normal(2, 2, 17, 5)}, ("image", "shape [2, 2, 17, 5]", "shape [2, 2, 17, 4]")),
        ("windows", {"image": normal(2, 2, 10, 4)}, ("image", "height = 10", "height >= 11")),
        ("skip", {"image": normal(2, 2, 9, 4)}, ("image", "height = 9", "height >= 4 and height % 4 == 0")),
        ("halves", {"image": normal(2, 2, 9, 4)}, ("image", "height = 9", "height % 4 == 0, or certain other sizes")),
        ("batches", {"z": normal(3, 3, 4)}, ("z", "shape [3, 3, 4]", "shape [2, 3, 4]")),
        ("branches", {"x": normal(6)}, ("x", "n = 6", "n % 4 == 0")),
        ("branches", {"x": normal(7), "rate": np.array(8000)}, ("x", "n = 7", "n % 2 == 0")),
        ("fixed", {"x": normal(2, 4)}, ("x", "shape [2, 4]", "shape [3, 4]")),
        ("items", {"items": [TABLE, normal(2, 3)]}, ("items", "shape [2, 3]", "shape [2, 4]")),
        (
            "grouped",
            {"mask": np.ones((2, 5), int)},
            ("mask", "new = 1 and total = 5 and past = 3", "new + past == total or total <= past"),
        ),
    ],
)
def test_an_error_names_the_input_what_it_got_and_what_it_needs(name, changes, error, served):
    with pytest.raises(Refused) as caught:
        served[name](BY_NAME[name].inputs | changes)
    assert (caught.value.input, caught.value.got, caught.value.needs) == error
    assert str(caught.value) == "input `{}` has {}, but needs {}".format(*error)


def test_a_product_of_huge_values_does_not_overflow(served):
    with pytest.raises(Refused):
        served["shaped"]({"x": normal(12), "shape": np.full(3, 2**63 - 1)})


def test_comments_give_types_and_limits():
    comments = re.findall(r"/// (.*)", pyburnonnx.inspect(BY_NAME["concatenating"].model).rust.partition("Inputs {")[2])
    assert comments[0] == "`int64 [batch, new]`"
    assert {"- Needs `new + past <= 600`.", "- Needs `-11 <= index <= 10`."} <= set(comments[:6])


def awkward():
    """With names and metadata that are trouble in Rust."""
    names = ["type", "device", "State", "state_2", "Inputs", "x.1", "x_1", "399", "é", 'a\\"b', "sizes_of"]
    inputs = ", ".join(f'float[results, taken] "{name}"' for name in names)
    operands = ", ".join(f'"{name}"' for name in names)
    model = parse(f'({inputs}) => ("self") {{ "self" = Sum({operands}) }}')
    metadata = {
        "sample rate": "16000",
        "names": '{0: \'cat\', 1: "d\\"og"}',
        "gain": "3.14",
        "b": "*/\n\u202e",
        "id": "007",
    }
    onnx.helper.set_model_props(model, metadata)
    return model


LIBRARY = """#![no_std]
pub mod public { MODULES }
/// A released program that does not know of the new items, and has its own of the same names.
pub mod released {
    pub struct Inputs;
    pub struct Outputs;
    pub struct InputError;
    pub struct State(pub Model!(Model));
    include!("merged.rs");
}
mod private { include!("merged.rs"); }
pub fn used() -> impl Sized { <Model!(private::Model)>::new(&device()) }
"""
PROGRAM = """
use awkward_names::public::{awkward::*, windows};

fn main() {
    let x = burn::prelude::Tensor::ones([1, 2], &device());
    let inputs = Inputs { FIELDS };
    let sum = <Model!(Model)>::new(&device()).try_forward(inputs);
    let sum = sum.map_err(Box::<dyn core::error::Error + Send + Sync>::from);
    println!("{:?}", sum.unwrap().self_.into_data().iter::<f32>().collect::<Vec<_>>());
    println!("{:?}", (SAMPLE_RATE + 1_usize, NAMES, LABELS, GAIN, B, ID, windows::IMAGE_DIM_1, windows::Y_DIM_3));
}
"""


def test_it_builds_without_warnings_or_clashes_and_without_std(tmp_path):
    models = {case.name.replace("-", "_"): (case.model, case.settings) for case in CASES}
    models |= {"awkward": (awkward(), {}), "merged": (decoders.merged(), {})}
    scalars = parse("(int64 a, int64 n) => (b, m) { b = Neg(a) m = Add(n, a) }")
    models["scalars"] = scalars, {"state": {"n": "m"}}
    sources = {
        f"{name}.rs": convert(model, settings_from(settings | {"burn_version": BURN, "load_strategy": "none"})).rust()
        for name, (model, settings) in models.items()
    }
    modules = "".join(f'pub mod {name} {{ include!("{name}.rs"); }}' for name in models)
    fields = ["type_", "device", "state", "state_2", "inputs", "x_1_2", "x_1", "x_399", "x", "a_b", "sizes_of"]
    sources["lib.rs"] = LIBRARY.replace("MODULES", modules).replace("pub mod public", PRELUDE + "pub mod public")
    sources["main.rs"] = PRELUDE + PROGRAM.replace("FIELDS", ", ".join(f"{name}: x.clone()" for name in fields))
    write_project(tmp_path, "awkward_names", sources)
    cargo(tmp_path, "clippy", "--", "-D", "warnings")
    assert cargo(tmp_path, "run").stdout.splitlines() == [
        "[11.0, 11.0]",
        r'(16001, ["cat", "d\"og"], ["cat", "d\"og"], 3.14, "*/\n\u{202e}", "007", 2, 2)',
    ]
