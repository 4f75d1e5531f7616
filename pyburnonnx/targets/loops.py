"""The calls that stand for the loops of recurrent layers and of forests."""

from pyburnonnx.ir.forest import Forest, Forks
from pyburnonnx.ir.graph import Op
from pyburnonnx.ir.ops import Helper
from pyburnonnx.targets.expression import Expression, Outputs, arrays, rust

METHODS = {"lower": "lt", "lower_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq", "not_equal": "ne"}
FOREST = (
    "$kernels::Forest {{ roots: {}, features: {}, splits: {}, children: {}, "
    "tests: $vec![TESTS], missing: {:some}, votes: {}, depth: {} }}"
)


def spell(op: Op, outputs: Outputs) -> Expression | None:
    match op:
        case Helper("recurrence", inputs):
            return rust("$kernels::Recurrence({}, {:some})", *inputs)
        case Helper("forward_direction" | "backward_direction" as function, inputs):
            return rust(f"$kernels::Direction::{function.partition('_')[0]}({{}}, {{}}, {{}})", *arrays(inputs))
        case Helper("lstm" | "gru" | "tanh_rnn" | "relu_rnn" as cell, inputs):
            return rust(f"$kernels::{cell}({{}}, {{:some}})", *arrays(inputs))
        case Forest(tests, features, splits, children, missing, roots, votes, depth):
            listed = ", ".join(f"($kernels::Test::{test.title().replace('_', '')}, {{:some}})" for test, _ in tests)
            tables = roots, features, splits, children, *(nodes for _, nodes in tests), missing, votes
            return rust(FOREST.replace("TESTS", listed), *tables, depth)
        case Helper("forest_scores", inputs):
            return rust("{}.{}({})", *inputs)
        case Forks(tests, features, splits, children, missing):
            listed = ", ".join(f"(f32::{METHODS[test]}, {{:some}})" for test, _ in tests)
            template = f"$read_forks({{}}, {{}}, {{}}, &[{listed}], {{:some}})"
            return rust(template, features, splits, children, *(nodes for _, nodes in tests), missing)
        case Helper("is_worth_walking", inputs):
            return rust("$is_worth_walking(&{:ref}, &{:ref}, {}, &{:ref})", *inputs)
    return None


def call_layer(op: Op, field: str) -> Expression | None:
    return rust("$kernels::Recurrence::of(&{})", field) if op.name == "recurrence" else None
