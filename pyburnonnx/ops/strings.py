"""The operators on text."""

import re

from pyburnonnx.algebra.homes import device, emit
from pyburnonnx.algebra.movement import flatten, reshape, with_rank
from pyburnonnx.algebra.strings import call_on_strings, vocabulary
from pyburnonnx.errors import Refusal, quoted
from pyburnonnx.ir import sizes
from pyburnonnx.ir.dtypes import BOOL, I64, STRING
from pyburnonnx.ir.ops import OnStrings
from pyburnonnx.ir.scalars import LONGEST_AXIS
from pyburnonnx.ir.values import Value
from pyburnonnx.ops import check, patterns
from pyburnonnx.ops.registry import MICROSOFT, one_of, operator

# Turkish and some of its relatives pair the letters I and i differently.
UNICODE_LOCALE = re.compile(r"en[_-][A-Z]{2}|(?!az|crh|ku|tr|tt)[\w-]+\.(?i:utf-?8)")
ASCII_LOCALES = ("C", "POSIX")
CASE_CHANGES = {"NONE": None, "LOWER": "lowercase_strings", "UPPER": "uppercase_strings"}


@operator("StringConcat")
def concatenate(a: Value, b: Value) -> Value:
    shape = sizes.broadcast_shapes(a.shape, b.shape)
    return call_on_strings("concat_strings", with_rank(a, len(shape)), with_rank(b, len(shape)), shape=shape)


@operator("StringSplit")
def split(x: Value, *, delimiter: str = "", maxsplit: int = -1) -> list[Value]:
    most_parts = maxsplit + 1 if 0 <= maxsplit < LONGEST_AXIS else LONGEST_AXIS
    op = OnStrings("split_strings", (device(flatten(x)), delimiter, most_parts))
    counts, parts = emit(op, [(I64, (x.size,)), (STRING, (x.size, None))])
    return [reshape(parts, (*x.shape, parts.shape[1])), reshape(counts, x.shape)]


@operator("RegexFullMatch")
def full_match(x: Value, *, pattern: str) -> Value:
    return call_on_strings("match_strings", x, patterns.for_whole_match(pattern), dtype=BOOL)


@operator("StringNormalizer")
def normalize(
    x: Value,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "en_US",
    stopwords: list[str] | None = None,
) -> Value:
    change, only_ascii = one_of("case_change_action", case_change_action, CASE_CHANGES), locale in ASCII_LOCALES
    check.rank("input", x, 1, 2)
    check.that(x.rank == 1 or not check.differ(x.shape[0], 1), "its input has more than one row")
    if not (only_ascii or UNICODE_LOCALE.fullmatch(locale)) and (change or (stopwords and not is_case_sensitive)):
        raise Refusal(f"the letters of locale {quoted(locale)} are not known; use en_US.UTF-8")
    y = call_on_strings(change, x, only_ascii) if change else x
    if not stopwords:
        return y
    if not is_case_sensitive:
        x = call_on_strings("lowercase_strings", x, only_ascii)
        stopwords = [_lowercase(word, only_ascii) for word in stopwords]
    kept = call_on_strings("without_stop_words", flatten(y), flatten(x), vocabulary(stopwords), shape=[None])
    return with_rank(kept, x.rank)


def _lowercase(word: str, only_ascii: bool) -> str:
    return "".join(c if only_ascii and not c.isascii() else c.lower()[0] for c in word)


@operator("Tokenizer", domain=MICROSOFT)
def tokenize(
    x: Value, *, mark: int, mincharnum: int, pad_value: str, separators: list[str] | None = None, tokenexp: str = ""
) -> Value:
    check.that(x.dtype is STRING, "its input is not of strings")
    check.rank("input", x, 1, 2)
    check.at_least("mincharnum", 1, mincharnum)
    check.that(separators or tokenexp, "it has neither separators nor a tokenexp")
    texts, shape, shortest = flatten(x), (x.size, None), min(mincharnum, LONGEST_AXIS)
    if separators == [""] or (not separators and tokenexp == "."):
        check.that(mincharnum == 1, "its tokens are single characters, but mincharnum is more than 1")
        tokens = call_on_strings("tokenize_characters", texts, bool(mark), pad_value, shape=shape)
    elif separators:
        between = list(map(patterns.for_longest_match, separators))
        tokens = call_on_strings("tokenize_between", texts, between, shortest, bool(mark), pad_value, shape=shape)
    else:
        pattern = patterns.for_longest_match(tokenexp)
        tokens = call_on_strings("tokenize_matches", texts, pattern, shortest, bool(mark), pad_value, shape=shape)
    return reshape(tokens, (*x.shape, tokens.shape[1]))
