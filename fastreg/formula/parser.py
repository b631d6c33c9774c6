"""A precedence-climbing parser. Python's own would refuse `a:b`, `Sepal.Length` and `class`."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from ..errors import FormulaError
from .hints import RANDOM_EFFECTS
from .nodes import BINDING, COMPARISONS, PLAIN_NAME, Node, error_at

_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    | (?P<name>{PLAIN_NAME}) | `(?P<quoted>[^`]*)`
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|[=!<>]=|%in%|[-+*/%^:~<>=(),.\[\]])
    | (?P<end>\Z) | (?P<stray>.))""",
    re.VERBOSE | re.DOTALL,
)
_SPELLINGS = {"**": "^", "%in%": "in"}
_ADVICE = {
    "|": "'|' only sets apart a formula's effects and instruments. In a condition, write 'or'.",
    "&": "Write 'and' in place of '&'.",
    "$": "Name a column by itself, with no table before it, or in backticks if it holds a '$'.",
    "@": "No Python variable is in reach. Put its value in the text, as an f-string does.",
    "{": "To compute with columns, write I(...). Put backticks round a name that holds a '{'.",
    "#": "Write a:b for a product, and a*b for a + b + a:b. Put backticks round a name with a '#'.",
    "!": "Write 'not' in place of '!'.",
    **dict.fromkeys("`'\"", "This quote is never closed."),
}
_DEEPEST, _DEEPEST_TREE, _MOST_RUNS = 60, 100, 16
_DIGITS_OF_A_FLOAT, _LONGEST_NUMBER = 15, 100


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


def _tokens(source: str, is_formula: bool) -> Iterator[_Token]:
    brackets: list[bool] = []  # Whether each that is open is a function's.
    previous = ""
    for match in _TOKEN.finditer(source):
        kind = str(match.lastgroup)
        text, at = match[kind], match.start(kind)
        if kind == "symbol" and text in "([":
            brackets.append(previous == "name")
        elif kind == "symbol" and text in ")]":
            del brackets[-1:]
        if text == "|" and kind == "stray" and is_formula and not any(brackets):
            if brackets:
                raise error_at(source, at, RANDOM_EFFECTS)
            kind = "symbol"
        if kind == "stray":
            advice = f"Unexpected {text!r}. Put backticks round a column name that holds it."
            raise error_at(source, at, _ADVICE.get(text, advice))
        if kind == "name" and text in ("and", "or", "not", "in"):
            kind = "symbol"
        previous = kind
        yield _Token(kind, _SPELLINGS.get(text, text) if kind == "symbol" else text, at)


class _Parser:
    def __init__(self, source: str, is_formula: bool) -> None:
        self.source, self.is_formula = source, is_formula
        self.pending = list(_tokens(source, is_formula))[::-1]

    @property
    def next(self) -> _Token:
        return self.pending[-1]

    def node(self, op: str, token: _Token, *args: Node, value: str | float | None = None) -> Node:
        return Node(op, args, value, token.at, self.source)

    def accept(self, symbol: str) -> bool:
        found = self.next[:2] == ("symbol", symbol)
        if found:
            self.pending.pop()
        return found

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            raise self.unexpected(f"'{symbol}'")

    def unexpected(self, wanted: str) -> FormulaError:
        kind, text, at = self.next
        message = f"Expected {wanted}, not {'the end' if kind == 'end' else repr(text)}."
        if kind == "name" or text == "(":
            message += " Put backticks round a column name that has spaces or brackets."
        elif text == "=":
            lacks_tilde = self.is_formula and "~" not in self.source
            message += " Write it as 'y ~ x'." if lacks_tilde else " To compare, write '=='."
        elif text == "~":
            message += " A formula is 'y ~ x', or with instruments 'y ~ w | x ~ z'."
        elif text == ":" and self.source[:at].endswith(":"):
            message += " Leave out the package's name."
        return error_at(self.source, at, message)

    def expression(self, floor: float, depth: int) -> Node:
        left, runs = self.operand(depth), 0
        while self.next.kind == "symbol":
            token = self.next
            op = "in" if token.text == "not" else token.text
            if BINDING.get(op, 0) <= floor:
                break
            self.pending.pop()
            if token.text == "not":
                self.expect("in")
            if op in ("+", "-", "and", "or"):
                runs += 1
                is_long = runs > _MOST_RUNS and op in ("+", "-")
                left = (self.signed_sum if is_long else self.chain)(left, token, depth)
                continue
            depth += 1
            right = self.expression(BINDING[op] - (op == "^"), depth)
            left = self.node(op, token, left, right)
            if op in COMPARISONS and self.next.text in COMPARISONS:
                left = self.node("and", token, left, self.compare_again(right, depth))
            if token.text == "not":
                left = self.node("not", token, left)
        return left

    def chain(self, first: Node, token: _Token, depth: int) -> Node:
        """One flat node for a run of the same operator, so that long sums need no deep tree."""
        operands = [first, self.expression(BINDING[token.text], depth + 1)]
        while self.accept(token.text):
            operands.append(self.expression(BINDING[token.text], depth + 1))
        return self.node(token.text, token, *operands)

    def signed_sum(self, first: Node, token: _Token, depth: int) -> Node:
        """The rest of a sum whose signs keep changing, as one flat node."""
        operands, sign = [first], token
        while True:
            operand = self.expression(BINDING["+"], depth + 1)
            operands.append(operand if sign.text == "+" else self.node("negate", sign, operand))
            sign = self.next
            if not (self.accept("+") or self.accept("-")):
                return self.node("+", token, *operands)

    def compare_again(self, middle: Node, depth: int) -> Node:
        token = self.pending.pop()
        return self.node(token.text, token, middle, self.expression(BINDING["=="], depth))

    def operand(self, depth: int) -> Node:
        token = self.next
        if depth > _DEEPEST:
            raise error_at(self.source, token.at, f"This nests more than {_DEEPEST} deep.")
        if token.kind == "number":
            return self.number(self.pending.pop())
        if token.kind == "text":
            return self.node("text", self.pending.pop(), value=token.text[1:-1])
        if token.kind in ("name", "quoted"):
            return self.named(self.pending.pop(), depth)
        if self.accept("."):
            return self.node(".", token)
        if self.accept("+"):
            return self.operand(depth + 1)
        for symbol, op in (("-", "negate"), ("not", "not")):
            if self.accept(symbol):
                return self.node(op, token, self.expression(BINDING[op], depth + 1))
        for opening, closing in ("()", "[]"):
            if self.accept(opening):
                items = self.items(closing, depth)
                grouping = opening == "(" and len(items) == 1
                return items[0] if grouping else self.node("list", token, *items)
        raise self.unexpected("a name or a number")

    def number(self, token: _Token) -> Node:
        text = token.text
        if text.isdigit() and len(text) < _LONGEST_NUMBER:
            return self.node("number", token, value=int(text))
        value = float(text)
        is_long = _DIGITS_OF_A_FLOAT < len(text) < _LONGEST_NUMBER and 0 < value < math.inf
        if is_long and Decimal(text) != Decimal(repr(value)):
            return self.node("number", token, self.node("text", token, value=text), value=value)
        return self.node("number", token, value=value)

    def named(self, token: _Token, depth: int) -> Node:
        if token.kind == "name" and self.accept("("):
            return self.node("call", token, *self.items(")", depth), value=token.text)
        column = self.node("name", token, value=token.text)
        if not self.accept("["):
            return column
        if not (self.next.kind == "number" and self.next.text.isdigit()):
            raise self.unexpected("the number of a column")
        index = int(self.pending.pop().text)
        self.expect("]")
        return self.node("index", token, column, value=index)

    def items(self, closing: str, depth: int) -> list[Node]:
        items: list[Node] = []
        while not self.accept(closing):
            token = self.next
            item = self.expression(BINDING["~"], depth + 1)
            if item.op == "name" and self.accept("="):
                value = self.expression(BINDING["~"], depth + 1)
                item = self.node("keyword", token, value, value=item.value)
            items.append(item)
            if not self.accept(","):
                self.expect(closing)
                break
        return items


@lru_cache(maxsize=256)
def _parse(text: str, is_formula: bool) -> Node:
    parser = _Parser(text, is_formula)
    tree = parser.expression(0, 0)
    if parser.next.kind != "end":
        raise parser.unexpected("an operator")
    level = [tree]
    for _ in range(_DEEPEST_TREE):
        level = [arg for node in level for arg in node.args]
    if level:
        raise level[0].error(f"This nests more than {_DEEPEST_TREE} deep.")
    return tree


def parse(text: str, is_formula: bool = False) -> Node:
    if not isinstance(text, str):
        raise FormulaError(f"Expected text such as 'y ~ a + b', not {type(text).__name__}.")
    return _parse(text, is_formula)


class Parts(NamedTuple):
    """Of `target ~ terms | effects | endogenous ~ instruments`."""

    target: Node
    terms: Node
    effects: Node | None = None
    endogenous: Node | None = None
    instruments: Node | None = None


def parse_parts(text: str) -> Parts:
    tree, instruments = parse(text, is_formula=True), None
    if tree.op == "~" and tree.args[0].op == "~" and tree.args[0].args[1].op == "|":
        tree, instruments = tree.args
    if tree.op != "~" or tree.args[0].op in ("~", "|"):
        raise tree.error("A formula has one '~' between the target and the terms, as in 'y ~ x'.")
    parts = [tree.args[1]]
    while parts[0].op == "|":
        parts[:1] = parts[0].args
    endogenous = parts.pop() if instruments else None
    if stray := parts[2:] or [part for part in [instruments] if part and part.op == "|"]:
        raise stray[0].error(
            "The parts go in this order: 'y ~ terms | effects | endogenous ~ instruments'."
        )
    return Parts(tree.args[0], parts[0], parts[1] if parts[1:] else None, endogenous, instruments)


def parse_formula(text: str) -> tuple[Node, Node]:
    """The two sides of `target ~ terms`, where nothing more is allowed."""
    target, terms, effects, endogenous, _ = parse_parts(text)
    if extra := effects or endogenous:
        raise extra.error("Only ols and glm absorb effects, and only ols takes instruments.")
    return target, terms


@lru_cache(maxsize=64)
def absorbs(formulas: tuple[str, ...]) -> bool:
    """Whether any has absorbed effects."""
    return any(parse_parts(formula).effects for formula in formulas)
