"""Rust as tokens. Unlike the formatter's parser, this keeps comments and takes code that does not compile."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby

TOKEN = re.compile(
    r"""
      [bc]?r(\#*)".*?"\1 | [bc]?"(?:[^"\\]|\\.)*+" | b?'(?:\\.\w*|\\u\{\w*\}|[^\\'])'  # strings and characters
    | //[^\n]* | /\*                                                                  # a comment, or its start
    | \w+ | [-=]> | :: | \S
    """,
    re.VERBOSE | re.DOTALL,
)
COMMENT_EDGE = re.compile(r"/\*|\*/")
LINE_START = re.compile(r"^(?=.)", re.MULTILINE)
HIDDEN_BREAK = "\ud800"  # no UTF-8 holds it
BRACKETS = {"(": ")", "[": "]", "{": "}"}
COMMENTS = ("//", "/*")
JUMPS = ("return", "break", "continue")
DECLARATIONS = frozenset(("use", "mod", "extern"))
BEFORE_A_TUPLE = frozenset(("", "let", "return", "in", "->", "=>", *"=,:;|&"))


def spans(rust: str) -> Iterator[tuple[int, int]]:
    """Where each token starts and ends."""
    end = 0
    while found := TOKEN.search(rust, end):
        end, depth = found.end(), int(found[0] == "/*")
        while depth and (edge := COMMENT_EDGE.search(rust, end)):
            end, depth = edge.end(), depth + (1 if edge[0] == "/*" else -1)
        yield found.start(), end


def with_lines_changed(rust: str, change: Callable[[str], str]) -> str:
    """`change` does not see the line breaks inside strings, so that it cannot take their text for code."""
    parts, position = [], 0
    for start, end in spans(rust):
        if rust.find("\n", start, end) >= 0 and not rust.startswith(COMMENTS, start):
            parts += [rust[position:start], rust[start:end].replace("\n", HIDDEN_BREAK)]
            position = end
    return change("".join(parts) + rust[position:]).replace(HIDDEN_BREAK, "\n")


def indented(rust: str) -> str:
    return with_lines_changed(rust, partial(LINE_START.sub, "    "))


def canonical(rust: str) -> str:
    """A text that is the same however rustfmt lays the code out, and that differs after a change of meaning."""
    outer: list[tuple[list[str], str]] = []
    trees: list[str] = []  # each is one token, or a pair of brackets with all that is in them
    for start, end in spans(rust):
        token = rust[start:end]
        if token in BRACKETS:
            outer.append((trees, token))
            trees = []
        elif outer and token == BRACKETS[outer[-1][1]]:
            inner, (trees, opener) = trees, outer.pop()
            trees += _bracketed(trees[-1] if trees else "", opener, inner)
        elif token in (",", ">") and trees[-1:] == [","]:  # after an arm's block, or the last generic argument
            trees[-1] = token
        else:
            trees.append(" ".join(token.split()) if token.startswith(COMMENTS) else token)
    unclosed = [tree for before, opener in outer for tree in (*before, opener)]
    return "\n".join(_in_order(unclosed + trees))


def _bracketed(previous: str, opener: str, inner: list[str]) -> list[str]:
    is_tuple_of_one = opener == "(" and previous in BEFORE_A_TUPLE and inner.count(",") == 1
    if inner[-1:] == [","] and not is_tuple_of_one:
        inner.pop()
    if opener != "{":
        return ["\n".join([opener, *inner, BRACKETS[opener]])]
    if previous == "::":  # a list of imports
        names = sorted("\n".join(name) for is_comma, name in groupby(inner, ",".__eq__) if not is_comma)
        return inner if len(names) == 1 else [f"{{{','.join(names)}}}"]
    if inner[-1:] == [";"] and _statements(inner)[-1][0] in JUMPS:
        inner.pop()
    # The body of a closure or of an arm has braces only where it is long.
    is_bare = previous in ("|", "=>") and inner and ";" not in inner
    return (inner if is_bare else ["\n".join(["{", *_in_order(inner), "}"])]) + [","] * (previous == "=>")


def _in_order(trees: list[str]) -> list[str]:
    """With each run of declarations sorted."""
    if DECLARATIONS.isdisjoint(trees):
        return trees
    runs = groupby(_statements(trees), lambda statement: statement[-1] == ";" and bool(DECLARATIONS & {*statement}))
    statements = (statement for declares, run in runs for statement in (sorted(run) if declares else run))
    return [tree for statement in statements for tree in statement]


def _statements(trees: list[str]) -> list[list[str]]:
    """Items and comments count too."""
    statements: list[list[str]] = [[]]
    for tree in trees:
        statements[-1].append(tree)
        if tree.startswith((";", "{\n", *COMMENTS)):
            statements.append([])
    return list(filter(None, statements))
