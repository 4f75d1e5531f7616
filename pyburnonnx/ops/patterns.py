"""Reads a regular expression as RE2 does, and writes one to which the `regex` crate gives the same meaning."""

import re
import string
import unicodedata
from dataclasses import dataclass, field
from itertools import combinations

from pyburnonnx.errors import Refusal, quoted

NOT_ASCII = 128  # in a set of characters, this stands for all from here on
ASCII = frozenset(range(NOT_ASCII))
ANYTHING = ASCII | {NOT_ASCII}
# To RE2 these are ASCII, and to the crate they would be Unicode.
PERL_CLASSES = {"d": "0-9", "s": r"\t\n\f\r ", "w": "0-9A-Za-z_"}
CONTROLS = {"a": "\a", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
ASSERTIONS = {"^": "^", "$": "$", r"\A": r"\A", r"\z": r"\z", r"\b": r"(?-u:\b)"}
CATEGORY = re.compile(r"\\([pP])(?:([LMNPSZ])|\{(L[lmotu]?|M[cen]?|N[dlo]?|P[cdefios]?|S[ckmo]?|Z[lps]?|C[cfo])\})")
REPETITION = re.compile(r"([*+?]|\{(0|[1-9][0-9]{0,7})(,(0|[1-9][0-9]{0,7})?)?\})(\??)")
MOST_REPEATS = 1000  # RE2's limit, also for repeats inside each other
DEEPEST_NESTING = 40


@dataclass(eq=False)
class Step:
    """A place in a pattern that takes one character."""

    characters: frozenset[int]
    next: set["Step"] = field(default_factory=set)


@dataclass
class Part:
    text: str
    first: set[Step] = field(default_factory=set)
    last: set[Step] = field(default_factory=set)
    may_be_empty: bool = True
    repeats: int = 1


def for_whole_match(pattern: str) -> str:
    return rf"\A(?:{Reader(pattern).whole().text})\z"


def for_longest_match(pattern: str) -> str:
    """The crate finds the match that the pattern prefers. That is the longest if no character has two ways on."""
    reader = Reader(pattern)
    whole = reader.whole()
    if whole.may_be_empty:
        raise reader.refusal("can match an empty text")
    choices = [whole.first, *(step.next for step in reader.steps)]
    if reader.prefers_less or any(a.characters & b.characters for steps in choices for a, b in combinations(steps, 2)):
        raise reader.refusal("may have several matches at one place, and the crate does not look for the longest")
    return whole.text


class Reader:
    def __init__(self, pattern: str) -> None:
        self._pattern, self._position, self._depth = pattern, 0, 0
        self._may_fold_case = bool(re.search(r"\(\?[ms]*i", pattern))
        self.steps: list[Step] = []
        self.prefers_less = False  # somewhere, it tries to match nothing before it tries more

    def refusal(self, problem: str) -> Refusal:
        return Refusal(f"the pattern {quoted(self._pattern)} {problem}; write it so that RE2 and Rust's regex agree")

    def _unreadable(self) -> Refusal:
        return self.refusal(f"has syntax at character {self._position} that is invalid or read in two ways")

    def _take(self, expression: str | re.Pattern[str]) -> re.Match[str] | None:
        found = re.compile(expression).match(self._pattern, self._position)
        self._position = found.end() if found else self._position
        return found

    def whole(self) -> Part:
        part = self._alternatives()
        if self._position < len(self._pattern):
            raise self._unreadable()
        return part

    def _alternatives(self) -> Part:
        part = self._sequence()
        while self._take(r"\|"):
            self.prefers_less |= part.may_be_empty
            other = self._sequence()
            first, last, repeats = part.first | other.first, part.last | other.last, max(part.repeats, other.repeats)
            part = Part(f"{part.text}|{other.text}", first, last, part.may_be_empty or other.may_be_empty, repeats)
        return part

    def _sequence(self) -> Part:
        part = Part("")
        while not self._take(r"(?=[|)]|\Z)"):
            flags = self._take(r"\(\?(?:i|m|s|im|is|ms|ims|-[ims])\)")
            other = Part(flags[0]) if flags else self._assertion() or self._repeated(self._atom())
            for step in part.last:
                step.next |= other.first
            part = Part(
                part.text + other.text,
                part.first | other.first if part.may_be_empty else part.first,
                part.last | other.last if other.may_be_empty else other.last,
                part.may_be_empty and other.may_be_empty,
                max(part.repeats, other.repeats),
            )
        return part

    def _assertion(self) -> Part | None:
        found = self._take(r"[$^]|\\[Azb]")
        return Part(ASSERTIONS[found[0]]) if found else None

    def _repeated(self, part: Part) -> Part:
        if not (found := self._take(REPETITION)):
            return part
        sign, low, comma, high, lazy = found.groups()
        least = int(low or sign == "+")
        most = 1 if sign == "?" else int(high) if high else least if low and not comma else None
        repeats = part.repeats * max(most or least, 1)
        if repeats > MOST_REPEATS or (most is not None and most < least):
            raise self._unreadable()
        self.prefers_less |= bool(lazy) or part.may_be_empty
        is_fixed_run = most == least and len(part.first) == 1 and part.first == part.last
        if most != 1 and not (is_fixed_run and not any(step.next for step in part.last)):
            for step in part.last:
                # Each round counts as a way of its own, so that `(a+){2}` is seen to have two.
                step.next |= {Step(start.characters) for start in part.first}
        return Part(part.text + found[0], part.first, part.last, part.may_be_empty or not least, repeats)

    def _atom(self) -> Part:
        if opening := self._take(r"\((?:\?(?:i|m|s|im|is|ms|ims|-[ims])?:|(\?P<[A-Za-z]\w*>)|(?!\?))"):
            self._depth += 1
            if self._depth > DEEPEST_NESTING:
                raise self.refusal(f"has groups more than {DEEPEST_NESTING} deep")
            part = self._alternatives()
            if not self._take(r"\)"):
                raise self._unreadable()
            self._depth -= 1
            part.text = f"{'(' if opening[1] else opening[0]}{part.text})"
            return part
        if self._take(r"\."):
            return self._step(".", ANYTHING)
        if self._take(r"\["):
            return self._step(*self._bracketed())
        if self._take(r"(?=[*+?(]|\{[0-9]+(,[0-9]*)?\})"):
            raise self._unreadable()
        if named := self._named_class():
            text, characters = named
            return self._step(text if text.startswith(("[", r"\p", r"\P")) else f"[{text}]", characters)
        character = self._character()
        return self._step(_escaped(character), _between(character, character))

    def _step(self, text: str, characters: frozenset[int]) -> Part:
        if self._may_fold_case:
            # Beyond ASCII there are a K and an s too.
            letters = "".join(map(chr, characters & ASCII)) + "KksS" * (NOT_ASCII in characters)
            characters = characters | {*map(ord, letters + letters.swapcase())}
        self.steps.append(step := Step(characters))
        return Part(text, {step}, {step}, may_be_empty=False)

    def _bracketed(self) -> tuple[str, frozenset[int]]:
        is_negated, text, characters = bool(self._take(r"\^")), "", frozenset[int]()
        while not (text and self._take(r"\]")):
            if self._take(r"(?=\[:)"):
                raise self._unreadable()
            more_text, more = self._named_class() or self._range()
            text, characters = text + more_text, characters | more
        return (f"[^{text}]", _all_but(characters)) if is_negated else (f"[{text}]", characters)

    def _range(self) -> tuple[str, frozenset[int]]:
        low = self._character()
        high = self._character() if self._take(r"-(?!\])") else low
        if high < low:
            raise self._unreadable()
        return _escaped(low) if low == high else f"{_escaped(low)}-{_escaped(high)}", _between(low, high)

    def _named_class(self) -> tuple[str, frozenset[int]] | None:
        """As it is written inside brackets."""
        if found := self._take(r"\\([dswDSW])"):
            text = PERL_CLASSES[found[1].lower()]
            members = frozenset(code for code in ASCII if re.match(f"[{text}]", chr(code)))
            return (text, members) if found[1].islower() else (f"[^{text}]", _all_but(members))
        if found := self._take(CATEGORY):
            name = found[2] or found[3]
            members = frozenset(code for code in ASCII if unicodedata.category(chr(code)).startswith(name))
            return rf"\{found[1]}{{{name}}}", members | {NOT_ASCII} if found[1] == "p" else _all_but(members)
        return None

    def _character(self) -> str:
        if found := self._take(r"[^\\]"):
            return found[0]
        if found := self._take(rf"\\([{re.escape(string.punctuation)} afnrtv])"):
            return CONTROLS.get(found[1], found[1])
        if found := self._take(r"\\x(?:([0-9A-Fa-f]{2})|\{([0-9A-Fa-f]{1,6})\})"):
            code = int(found[1] or found[2], 16)
            if code < 0xD800 or 0xE000 <= code < 0x110000:
                return chr(code)
        raise self._unreadable()


def _between(low: str, high: str) -> frozenset[int]:
    return frozenset(range(min(ord(low), NOT_ASCII), min(ord(high), NOT_ASCII) + 1))


def _all_but(characters: frozenset[int]) -> frozenset[int]:
    return ASCII - characters | {NOT_ASCII}


def _escaped(character: str) -> str:
    return f"\\{character}" if character in r"\.+*?()|[]{}^$#&-~" else character
