"""A formula's text as a tree, by recursive descent with R's precedence. Nothing in the text is ever run.

From the loosest to the tightest, the operators are ``;``, ``~``, ``|`` and ``||``, ``+`` and ``-``, ``*`` and ``/``,
``:``, a sign, and ``^`` or ``**``.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from hiermodels.data.formula import limits
from hiermodels.errors import DataError
from hiermodels.text import printable

EXAMPLE = "y ~ x + (1 | group)"
_LEVELS = (("bar", ("|", "||")), ("sum", ("+", "-")), ("product", ("*", "/")), ("interaction", (":",)))
_TOKEN = re.compile(
    # R's and Python's names for the packages that hold the functions count for nothing.
    r"(?P<space>\s+|(splines::|stats::|base::|np\.|numpy\.)(?=[\w.]+\())|"
    r"(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)|(?P<quoted>`([^`]|``)+`)"
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<symbol>\*\*|\|\||[-+*/:^|~(),;]|=(?!=))"""
)
_BACKTICKS = "Put backticks round a column name that has spaces or symbols, as in `dose (mg)`."
_ADVICE = {
    "`": "Backticks go in pairs round a column name.",
    "%": "For `b %in% a`, write a/b. " + _BACKTICKS,
    "$": "Write the column's name alone, without its table.",
    **dict.fromkeys("<>=!&", "A formula cannot compare values. Add the result to the data as a column."),
    **dict.fromkeys("\"'", "This quote is never closed. " + _BACKTICKS),
}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Node:
    """A part of a formula, which is ``source[start:end]``.

    ``value`` is a name, a number's digits, a sign, or the function or keyword. A run of operators of one precedence
    is one node, with ``operators[i]`` after ``parts[i]``, so that a long sum is not a deep tree.
    """

    kind: str
    source: str
    start: int
    end: int
    value: str = ""
    parts: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return " ".join(self.source[self.start : self.end].split())

    @property
    def key(self) -> str:
        """The same for two spellings of one expression."""
        return repr((self.kind, self.value, self.operators)) + "(" + ",".join(part.key for part in self.parts) + ")"

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def unwrapped(self) -> "Node":
        """Without any parentheses round the whole."""
        return self.parts[0].unwrapped() if self.kind == "parentheses" else self

    def error(self, cause: str) -> DataError:
        return _error(self.source, self.start, self.end, cause)


def quote(name: object) -> str:
    """A column's name as a formula must spell it: in backticks, unless it is a plain name."""
    text = str(name)
    plain = text.strip(".") != "" and _name_end(text, 0) == len(text) and not _TOKEN.match(text)
    return text if plain else "`" + text.replace("`", "``") + "`"


def parse(source: str) -> list[tuple[Node, Node]]:
    """The two sides of a formula, and of each further one after a semicolon."""
    if len(source) > limits.CHARACTERS:
        raise DataError(f"The formula has {len(source):,} characters, past the limit of {limits.CHARACTERS:,}.")
    return _Parser(source).formulas()


def _error(source: str, start: int, end: int, cause: str) -> DataError:
    flat, end = re.sub(r"\s", " ", source), min(end, start + 60)
    before = ("..." if start > 50 else "") + printable(flat[max(0, start - 50) : start])
    fault = printable(flat[start:end])
    after = printable(flat[end : end + 30]) + ("..." if len(flat) > end + 30 else "")
    caret = " " * len(before) + "^" * max(1, len(fault))
    return DataError(
        f"In the formula, at character {start + 1}: {printable(cause)}\n  {before}{fault}{after}\n  {caret}"
    )


def _name_end(source: str, start: int) -> int:
    end = start
    while end < len(source) and (source[end] == "." or f"a{source[end]}".isidentifier()):
        end += 1
    return end


def _tokens(source: str) -> Iterator[_Token]:
    start = 0
    while start < len(source):
        match = _TOKEN.match(source, start)
        kind, end = (str(match.lastgroup), match.end()) if match else ("name", _name_end(source, start))
        if end == start:
            advice = _ADVICE.get(source[start], _BACKTICKS)
            raise _error(source, start, start + 1, f"{source[start]!r} has no meaning here. {advice}")
        if kind != "space":
            yield _Token(source[start:end] if kind == "symbol" else kind, source[start:end], start, end)
        start = end
    yield _Token("end", "", start, start)


class _Parser:
    def __init__(self, source: str) -> None:
        self.source, self.tokens = source, list(_tokens(source))
        self.position = self.depth = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def take(self) -> _Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def error(self, token: _Token, cause: str) -> DataError:
        return _error(self.source, token.start, token.end, cause)

    def node(self, kind: str, start: int, value: str = "", *parts: Node) -> Node:
        """A node that ends with the last token taken."""
        return Node(kind, self.source, start, self.tokens[self.position - 1].end, value, parts)

    def formulas(self) -> list[tuple[Node, Node]]:
        found = [self.sides(f"A formula starts with the outcome and '~', as in {EXAMPLE!r}.")]
        while self.next.kind == ";" and self.take() and self.next.kind != "end":
            found.append(self.sides("After ';' comes a further predictor, as in 'zero ~ x' or 'sigma ~ x'."))
        self.expect("end")
        return found

    def sides(self, advice: str) -> tuple[Node, Node]:
        own = takewhile(lambda token: token.kind != ";", self.tokens[self.position :])
        if self.next.kind == "~" or all(token.kind != "~" for token in own):
            raise self.error(self.next, advice)
        left = self.chain()
        self.expect("~")
        return left, self.chain()

    def expect(self, kind: str, opening: _Token | None = None) -> None:
        token = self.take()
        if token.kind == kind:
            return
        if opening and token.kind in ("end", "~", ";"):
            raise self.error(opening, "This '(' is never closed.")
        causes = {
            ")": "This ')' closes nothing.",
            "~": "A formula has only one '~'. Put ';' before a further predictor, as in '; zero ~ x'.",
            ",": "Terms are joined by '+', not by commas.",
            "=": "'=' belongs only in a function's options, as in poly(x, 2, raw=TRUE).",
        }
        default = f"Expected an operator, such as '+', before {token.text!r}. {_BACKTICKS}"
        raise self.error(token, causes.get(token.kind, default))

    def chain(self, level: int = 0) -> Node:
        if level == len(_LEVELS):
            return self.signed()
        kind, symbols = _LEVELS[level]
        parts, operators = [self.chain(level + 1)], []
        while self.next.kind in symbols:
            operators.append(self.take().kind)
            parts.append(self.chain(level + 1))
        if not operators:
            return parts[0]
        return replace(self.node(kind, parts[0].start, "", *parts), operators=tuple(operators))

    def signed(self) -> Node:
        """Every way to nest passes through here, so this is where depth is counted."""
        self.depth += 1
        if self.depth > limits.DEPTH:
            raise self.error(self.next, f"The formula is nested past the limit of {limits.DEPTH} levels.")
        if self.next.kind in ("+", "-"):
            sign = self.take()
            node = self.node("sign", sign.start, sign.kind, self.signed())
        else:
            node = self.atom()
            if self.next.kind in ("^", "**"):
                self.take()
                node = self.node("power", node.start, "", node, self.signed())
        self.depth -= 1
        return node

    def atom(self) -> Node:
        token = self.take()
        if token.kind == "(":
            inner = self.chain()
            self.expect(")", token)
            return self.node("parentheses", token.start, "", inner)
        if token.kind == "name" and self.next.kind == "(":
            return self.node("call", token.start, token.text, *self.arguments())
        if token.text == ".":
            raise self.error(token, "'.' for all other columns is not supported. Name each column, joined by '+'.")
        if token.kind in ("name", "number"):
            return self.node(token.kind, token.start, token.text)
        if token.kind == "quoted":
            return self.node("name", token.start, token.text[1:-1].replace("``", "`"))
        if token.kind == "text":
            return self.node("text", token.start, token.text[1:-1])
        found = "the formula ends" if token.kind == "end" else f"found {token.text!r}"
        raise self.error(token, f"Expected a column or a term, but {found}.")

    def arguments(self) -> list[Node]:
        opening = self.take()
        arguments = [] if self.next.kind == ")" else [self.argument()]
        while self.next.kind == ",":
            self.take()
            arguments.append(self.argument())
        self.expect(")", opening)
        return arguments

    def argument(self) -> Node:
        if self.next.kind == "name" and self.tokens[self.position + 1].kind == "=":
            keyword = self.take()
            self.take()
            return self.node("keyword", keyword.start, keyword.text, self.chain())
        return self.chain()
