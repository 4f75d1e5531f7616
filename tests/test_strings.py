"""Strings, the operators on text, and the classical operators with strings, against onnxruntime."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper

from pyburnonnx import UnsupportedModelError
from pyburnonnx.compiler import convert
from pyburnonnx.errors import Refusal
from pyburnonnx.ops.patterns import for_longest_match, for_whole_match
from pyburnonnx.settings import Settings
from tests.support.batch import agreement_test
from tests.support.classical import ROWS, STUMP, linear_classifier, ml, ngrams, svc
from tests.support.models import Case, normal, parse, row


def strings(items):
    return np.array(items, object)


AWKWARD = ["déjà", "🦀 crab", 'a "quote" \\ {}', "nul\0in\0", "", "İß ᾳ Σ ǆ", "\n\t */ $x", "\u202eabc"]
GRID = strings(AWKWARD[:6]).reshape(2, 3)
TEXTS = strings(["The cat, the CAT.", "", "  é1 x_y  ٣ 🦀", "a,b;;c d\u00a0e\vf", "nul\0 end\0"])
NO_ROWS = np.empty((0, 3), object)
VOCABULARY = [f"wörd{k * 7919 % 500}" for k in range(500)] + AWKWARD
NUMBERS = np.float32([0, -0.0, 1, 0.1, 1e-5, 123456.78, 12345678, 99999999, 1e20, np.nan, np.inf, -np.inf, -2.5e-4])
UTF_8 = {"locale": "C.UTF-8"}


def tokenizer(x=TEXTS, **attributes):
    return row("com.microsoft.Tokenizer", x, **{"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes)


def words_in(x, **attributes):
    pool = ["é", "b", "é", "a", "b", "b", "é", "a", "b"]
    entry = ngrams(strings(x), pool_strings=pool, **attributes)
    del entry.attributes["pool_int64s"]
    return entry


def with_names(entry, attribute):
    count = len(entry.attributes.pop(attribute))
    entry.attributes["classlabels_strings"] = AWKWARD[:count]
    return entry


def named_tree(ids):
    votes = {"class_treeids": [0, 0], "class_nodeids": [1, 2], "class_ids": ids, "class_weights": [0.2, 0.7]}
    return ml("TreeEnsembleClassifier", ROWS, classlabels_strings=AWKWARD[: max(*ids, 1) + 1], **STUMP | votes)


MOVES = [
    row("Identity", GRID),
    row("Identity", strings("alone\0")),
    row("Identity", NO_ROWS),
    row("Reshape", GRID, [3, -1]),
    row("Transpose", GRID),
    row("Gather", GRID, [2, -1, 0], axis=1),
    row("Gather", strings(AWKWARD), -5),
    row("Gather", NO_ROWS, [1], axis=1),
    row("GatherElements", GRID, np.int64([[1, 0, 1]])),
    row("Slice", GRID, [-1], [-9], [1], [-2]),
    row("Concat", GRID, GRID[:1], axis=0),
    row("Split", GRID, [1, 2], axis=1, outputs=2),
    row("Tile", GRID, [2, 1]),
    row("Expand", GRID[:, :1], [2, 2, 2]),
    row("Compress", GRID, np.array([True, False, True]), axis=1),
    row("ScatterND", GRID, np.int64([[1, 2]]), strings(["new"])),
    row("Where", np.array([[True], [False]]), GRID, strings("else")),
    row("Equal", GRID, GRID[1]),
    row("Equal", NO_ROWS, strings("")),
]
CASTS = [
    *(row("Cast", x, to=TensorProto.STRING) for x in (NUMBERS, np.float64([1 / 3, 1e-300]), np.array([True, False]))),
    *(row("Cast", x, to=TensorProto.STRING) for x in (np.int64([-(2**63), 7]), np.uint64([2**64 - 1]))),
    row("Cast", strings(["1", "-2.5e3", " .5", "NaN", "INF", "-inf", "+7"]), to=TensorProto.FLOAT),
    row("Cast", strings(["1", "-25", "3.9", " +7", "9007199254740993"]), to=TensorProto.INT64),
]
TEXT = [
    row("StringConcat", GRID[:, :1], GRID[0]),
    row("StringSplit", TEXTS, outputs=2),
    row("StringSplit", TEXTS, maxsplit=1, outputs=2),
    row("StringSplit", TEXTS[:4].reshape(2, 2), delimiter=";", maxsplit=1, outputs=2),
    row("StringNormalizer", strings(AWKWARD), case_change_action="UPPER", **UTF_8),
    row("StringNormalizer", strings(AWKWARD), case_change_action="LOWER", stopwords=["DÉJÀ"], **UTF_8),
    row("StringNormalizer", strings(["É", "A"]), case_change_action="LOWER", locale="C"),
    row("StringNormalizer", strings(["a", "a"]), is_case_sensitive=1, stopwords=["a"], **UTF_8),
    *(
        row("RegexFullMatch", strings(["é", "٣", "a1", "K", "a\n", "&", "~-", "a{,2}", "", "\v"]), pattern=pattern)
        for pattern in (r"\w\d?|\s", r"\W*", r"(?i)[k]|[^\D]", r"(?s)a.|[&&~-]+", r"\pL\b.?|a{,2}", r"a$\n|a|a1")
    ),
    tokenizer(tokenexp="[a-zA-Z0-9_]+"),
    tokenizer(tokenexp=r"\b\w\w+\b|\pS", mark=1),
    tokenizer(tokenexp=r"\S+", mincharnum=3),
    tokenizer(TEXTS[:4].reshape(2, 2), tokenexp=".", mark=1),
    tokenizer(separators=[" ", r"\.", "[,;]+"], mincharnum=2),
    tokenizer(strings(["", " "]), separators=[" "], mark=1),
    words_in([["é", "é", "a", "b", "b", "b"], ["b", "?", "é", "a", "b", "é"]]),
    words_in(["é", "x", "a", "x", "b"], mode="IDF"),
]
CLASSICAL = [
    ml("OneHotEncoder", GRID, cats_strings=["", "zebra", "déjà", "nul\0in\0", "déjà"]),
    ml("LabelEncoder", strings([*AWKWARD, "wörd7", "?"]), keys_strings=VOCABULARY, values_int64s=range(508)),
    ml("LabelEncoder", GRID, keys_strings=AWKWARD[:3], values_strings=AWKWARD[3:6]),
    ml("LabelEncoder", GRID, keys_strings=["", ""], values_floats=[1.0, 2.0], default_float=5.0),
    ml("LabelEncoder", np.int64([3, 507, -1]), keys_int64s=range(508), values_strings=VOCABULARY, default_string="?"),
    ml("CategoryMapper", GRID, cats_strings=["", "déjà", ""], cats_int64s=[4, 5, 6]),
    ml("CategoryMapper", np.int64([4, 5, 9]), cats_strings=AWKWARD[:3], cats_int64s=[4, 5, 4]),
    ml("ArrayFeatureExtractor", GRID, [2, 0]),
    ml("ZipMap", ROWS, classlabels_strings=AWKWARD[2:4]),
    with_names(linear_classifier(), "classlabels_ints"),
    with_names(linear_classifier(1, (0, 1)), "classlabels_ints"),
    with_names(svc(), "classlabels_ints"),
    with_names(svc(2), "classlabels_ints"),
    row("com.microsoft.MurmurHash3", strings(AWKWARD), positive=0, seed=7),
    row("com.microsoft.MurmurHash3", np.int64([1, -5, 2**40])),
    row("com.microsoft.MurmurHash3", NUMBERS[:6], seed=-1),
    named_tree([0, 0]),
    named_tree([0, 2]),
    *(row("com.microsoft.CDist", normal(3, 4), normal(5, 4), metric=name) for name in ("euclidean", "sqeuclidean")),
]


def variants(rows):
    for k, entry in enumerate(rows):
        yield entry.case(f"{entry.op}{k}", stored=range(1, len(entry.inputs)), varying=[0])
        if entry.op in ("Gather", "Slice", "Concat", "Where", "Reshape"):
            yield entry.case(f"{entry.op}{k}-given")
            yield entry.case(f"{entry.op}{k}-first-stored", stored=[0] if entry.inputs[0].size else [])


def of_map(name, op, entries, types, expected=None, **attributes):
    """onnxruntime's Python binding cannot take a map to strings, so those have their result written out."""
    keys, values = (getattr(TensorProto, kind) for kind in types.split())
    case = ml(op, ROWS, **attributes).case(name)
    case.model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, [])))
    return Case(name, case.model, {"in0": entries}, expected=None if expected is None else {"out0": expected})


MAPS = [
    of_map("words", "DictVectorizer", {"é": 1.5, "z": 2.0, "?": 3.0}, "STRING FLOAT", string_vocabulary=[*"zaé"]),
    of_map(
        "numbers",
        "DictVectorizer",
        {7: "é", -1: "b"},
        "INT64 STRING",
        strings([["é", "", "b"]]),
        int64_vocabulary=[7, 0, -1],
    ),
    of_map("dense", "CastMap", {7: 1.5, 2: -2.75}, "INT64 FLOAT", cast_to="TO_INT64"),
    of_map("sparse", "CastMap", {3: 1.5, 0: 2.0}, "INT64 FLOAT", cast_to="TO_STRING", map_form="SPARSE", max_map=5),
    of_map(
        "parsed", "CastMap", {1: "1.5", 9: "2"}, "INT64 STRING", np.float32([[0, 1.5, 0]]), map_form="SPARSE", max_map=3
    ),
]
LOOP = """(string[n] x, int64 count) => (string[n] y, string[m, n] steps) {
    y, steps = Loop(count, , x) <body = step (int64 k, bool on, string[n] old) => (on2, new, o) {
        on2 = Identity(on)
        digit = Cast<to = 8>(k)
        new = StringConcat(old, digit)
        o = Identity(old)
    }>
}"""
BRANCH = """(string[n] x, string word) => (string[m] y) {
    yes = Constant<value = string {"yes"}>()
    agrees = Equal(word, yes)
    y = If(agrees) <
        then_branch = a () => (string[k] twice) { twice = Concat<axis = 0>(x, x) },
        else_branch = b () => (string[1] no) { no = Constant<value = string[1] {"no"}>() }>
}"""
FLOW = [
    *(Case(f"loop{k}", parse(LOOP), {"x": GRID[0], "count": np.array(k)}) for k in (0, 3)),
    *(Case(f"if-{word}", parse(BRANCH), {"x": GRID[1], "word": strings(word)}) for word in ("yes", "yes\0")),
]

ONE_ROW = row("StringNormalizer", strings([AWKWARD]), stopwords=["DÉJÀ"], **UTF_8).case("one-row")
SUM = "(float[n, 3, 2] x, int64[k] axes) => (float[a, b, c] y) {{ y = ReduceSum<noop_with_empty_axes = {}>(x, axes) }}"
SUMS = [
    Case(f"sum{axes}-{noop}", parse(SUM.format(noop)), {"x": normal(rows, 3, 2), "axes": np.int64(axes)})
    for rows, axes, noop in [(4, [0, -1], 0), (4, [], 0), (4, [], 1), (0, [0], 0)]
]

test_agreement_with_onnxruntime = agreement_test(
    [*variants(MOVES + CASTS + TEXT + CLASSICAL), *MAPS, *FLOW, *SUMS, ONE_ROW]
)


def test_a_large_vocabulary_is_in_the_weights_and_a_small_one_in_the_code():
    small, large = (
        convert(ml("OneHotEncoder", GRID, cats_strings=words).case("").model, Settings())
        for words in (VOCABULARY[:3], VOCABULARY)
    )
    assert '"wörd0"' in small.rust() and "wörd" not in large.rust()
    assert any("wörd0".encode() in array.tobytes() for array in large.source.weights().values())


def test_only_a_model_with_a_pattern_needs_the_regex_crate():
    with_pattern, without = (convert(tokenizer(tokenexp=x).case("").model, Settings()) for x in ("a+", "."))
    assert (with_pattern.crates(), without.crates()) == ({"regex"}, set())
    assert "regex" not in without.rust()


@pytest.mark.parametrize("pattern", ["a|ab", "a+?", "(a+){2}", "a*", r"\w+\d", "(?i)k+K", "(|a)b", r"\pL+é"])
def test_a_pattern_whose_first_match_may_not_be_its_longest_is_refused(pattern):
    assert for_whole_match(pattern)
    with pytest.raises(Refusal, match="RE2 and Rust"):
        for_longest_match(pattern)


@pytest.mark.parametrize("pattern", [r"\w+(-\w+)*", r"\d{4}|[a-z]{2,}", r"[^ ]+", r"\d{2}\d"])
def test_a_pattern_with_one_way_on_is_accepted(pattern):
    text = "ab-cd 12345 x"
    assert re.findall(for_longest_match(pattern), text) == re.findall(pattern, text)


@pytest.mark.parametrize(
    "pattern", [r"\C", r"\Qa\E", r"\B", r"(?x)a", "(?U)a", r"\1", "(?=a)", "a**", "[a", "a)", "[[:alpha:]]", "a{1001}"]
)
def test_syntax_that_is_read_differently_is_refused(pattern):
    with pytest.raises(Refusal, match="invalid or read in two ways"):
        for_whole_match(pattern)


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (row("Unique", GRID), "not supported for strings"),
        (row("com.microsoft.Gelu", GRID), "string"),
        (row("StringNormalizer", TEXTS, case_change_action="UPPER", locale="tr_TR.UTF-8"), "locale"),
        (row("SequenceConstruct", GRID), "only as a tensor"),
        (ml("OneHotEncoder", GRID, cats_int64s=[1]), "no categories of its input's type"),
    ],
)
def test_refusals(entry, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        convert(entry.case("").model, Settings())
