"""Knots, breaks and centres: what a helper asks of the rows, and what it makes of the answer."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .. import backends
from ..errors import DataError, FormulaError
from ..schema import Field, Schema, domain_of
from ..values import label_of
from .bins import Bins, bins_of, interval_labels
from .checking import check_numeric, choices, is_column, label_field, literal
from .evaluate import Evaluator
from .helpers import CUTS, SPLINES, arguments, as_written, constants_of, floats_in, with_fixed
from .nodes import Node, number
from .splines import width_of

LEARNERS = (*SPLINES, *CUTS, "center", "scale")
EVERYWHERE = (-math.inf, math.inf)
_MOST_SPLINE_COLUMNS, _HIGHEST_DEGREE, _MOST_BINS = 200, 10, 10_000

Answer = Sequence[float]


class Question(NamedTuple):
    """About the finite values of an expression that lie `within` two bounds."""

    values: Node
    shares: tuple[float, ...] | None = None
    """Its answer is these quantiles; or with None, the mean and the standard deviation."""
    within: tuple[float, float] = EVERYWHERE

    @property
    def likely_answer(self) -> Answer:
        low, high = (0.0, 1.0) if self.within == EVERYWHERE else self.within
        return (0.0, 1.0) if self.shares is None else [low + s * (high - low) for s in self.shares]


class Lesson(NamedTuple):
    question: Question | None
    """None if the call gives all that it needs."""
    fixed: Callable[[Answer], Node]


class Unlearnt(FormulaError):
    """A helper needs to see the rows, and the schema is no `Learnt`."""


class Learnt(Mapping[str, Field]):
    """A schema that also holds what helpers have learnt from its rows.

    For any other helper it notes what is `asked`, and makes up an answer, so that a first plan can
    check the whole request before a row is read.
    """

    def __init__(self, schema: Schema, known: Iterable[Node] = ()) -> None:
        self._schema = schema
        self.known = {as_written(node): node for node in known}
        self.asked: dict[Node, Lesson] = {}

    def __getitem__(self, name: str) -> Field:
        return self._schema[name]

    def __contains__(self, name: object) -> bool:
        return name in self._schema

    def __iter__(self) -> Iterator[str]:
        return iter(self._schema)

    def __len__(self) -> int:
        return len(self._schema)

    def over(self, schema: Schema) -> "Learnt":
        """With other fields, and sharing what is known and asked."""
        other = copy(self)
        other._schema = schema
        return other

    def answerable(self) -> dict[Node, Lesson]:
        """Those that do not rest on a made-up answer, as ns(scale(x)) does at first."""
        return {
            node: lesson
            for node, lesson in self.asked.items()
            if not any(as_written(inner) in self.asked for inner in learners_in(node.args))
        }


def learners_in(nodes: Iterable[Node]) -> list[Node]:
    found = (part for node in nodes for part in node.walk() if part.calls(*LEARNERS))
    return list(dict.fromkeys(found))


def with_learnt(node: Node, schema: Schema) -> Node:
    given = arguments(node)
    check_numeric(given["x"], schema)
    if not given["x"].names():
        raise node.error(f"{node.value}() takes a column, or what is computed from columns.")
    read = _spline if node.calls(*SPLINES) else _cut if node.calls(*CUTS) else _centre
    lesson = read(node, given, schema)
    if lesson.question is None:
        return lesson.fixed(())
    if not isinstance(schema, Learnt):
        message = f"{node} learns from the rows of a fit, so it cannot be used here."
        raise Unlearnt(*node.error(f"{message} {advice_to_fix(node)}").args)
    if node in schema.known:
        return schema.known[node]
    schema.asked[node] = lesson
    return lesson.fixed(lesson.question.likely_answer)


def is_learnt(node: Node) -> bool:
    """Of a call that may learn: whether its constants came from rows."""
    given = arguments(node)
    if node.calls(*SPLINES):
        return "boundary" not in given or ("knots" not in given and bool(described(node)["knots"]))
    return not node.calls("cut") or _is_count(given["breaks"])


def constants_in(nodes: Iterable[Node]) -> dict[str, dict[str, Any]]:
    """Where two calls are written alike, the first."""
    found: dict[str, dict[str, Any]] = {}
    for node in learners_in(nodes):
        found.setdefault(str(node), described(node))
    return found


def described(node: Node) -> dict[str, Any]:
    """What was fixed, by the keywords that would fix it."""
    if node.calls(*CUTS):
        return {"breaks": list(bins_of(node).edges)}
    constants = floats_in(constants_of(node))
    if node.calls(*SPLINES):
        return {"knots": list(constants[3:-1]), "boundary": [constants[2], constants[-1]]}
    return dict(zip(("center", "scale"), constants, strict=False))


def advice_to_fix(node: Node) -> str:
    x = arguments(node)["x"]
    if node.calls(*SPLINES):
        return f"Give the knots, as in {node.value}({x}, knots=[2, 5], boundary=[0, 10])."
    if node.calls(*CUTS):
        return f"Give the breaks, as in cut({x}, [-inf, 2, 5, inf])."
    return f"Write the numbers, as in I(({x} - 5)/2)."


def spline_notes(spline: Node) -> list[str]:
    given, width = arguments(spline), width_of(spline)
    if "knots" in given:
        if lost := len(choices(given["knots"])) - len(described(spline)["knots"]):
            return [f"{spline} leaves out {lost} of its knots: tied, or not inside its boundary."]
    elif "df" in given and width < _number(given["df"]):
        return [f"{spline} has only {width} of its columns, since tied knots merge."]
    return []


def _centre(node: Node, given: dict[str, Node], schema: Schema) -> Lesson:
    def fixed(answer: Answer) -> Node:
        mean, spread = answer
        constants = [mean, spread or 1.0] if node.calls("scale") else [mean]
        if not all(map(math.isfinite, constants)):
            raise DataError(f"The values in {node} are too large to work with.")
        return with_fixed(node, *map(number, constants))

    return Lesson(Question(given["x"]), fixed)


def _spline(node: Node, given: dict[str, Node], schema: Schema) -> Lesson:
    degree = _count(given, "degree", range(1, _HIGHEST_DEGREE + 1), 3)
    intercept = _flag(given, "intercept", False)
    fewest = intercept + (1 if node.calls("ns") else degree)
    knots = _numbers(given["knots"]) if "knots" in given else None
    df = _count(given, "df", range(fewest, _MOST_SPLINE_COLUMNS + 1), fewest + len(knots or ()))
    if knots is not None and df != fewest + len(knots):
        raise node.error(f"These knots give df={fewest + len(knots)}. Give df= or knots=.")
    if df > _MOST_SPLINE_COLUMNS:
        raise node.error(f"A spline has at most {_MOST_SPLINE_COLUMNS} columns.")
    ends = _boundary(given["boundary"], knots or []) if "boundary" in given else None
    inner = df - fewest if knots is None else 0

    def fixed(answer: Answer) -> Node:
        low, high = ends or (answer[0], answer[-1])
        if low == high:
            raise DataError(f"{node} needs values that differ, and every row has {low:g}.")
        inside = sorted({knot for knot in knots or answer[1:-1] if low < knot < high})
        return with_fixed(node, *map(number, (degree, int(intercept), low, *inside, high)))

    question = Question(given["x"], _even_shares(inner + 1), ends or EVERYWHERE)
    return Lesson(question if inner or not ends else None, fixed)


def _boundary(node: Node, knots: list[float]) -> tuple[float, float]:
    ends = sorted(_numbers(node))
    if len(ends) != 2 or not 0 < ends[1] - ends[0] < math.inf:
        raise node.error("A boundary is two finite numbers that differ, as in boundary=[0, 100].")
    if outside := [knot for knot in knots if not ends[0] <= knot <= ends[1]]:
        raise node.error(f"The knot {outside[0]:g} is outside this boundary.")
    return ends[0], ends[1]


def _cut(node: Node, given: dict[str, Node], schema: Schema) -> Lesson:
    option = "q" if node.calls("qcut") else "breaks"
    right, closed = _flag(given, "right", True), _flag(given, "include_lowest", False)
    is_count = _is_count(given[option])
    if is_count:
        marks = list(_even_shares(_count(given, option, range(2, _MOST_BINS + 1), 0)))
    else:
        marks = sorted(_numbers(given[option]))
        if len(set(marks)) < max(len(marks), 2):
            raise given[option].error(f"{option} is a count, or two numbers or more that differ.")
        if option == "q" and (marks[0], marks[-1]) != (0, 1):
            raise given[option].error("q is a count, or shares from 0 to 1, as in [0, 0.9, 1].")
    labels, is_time = _labels(given, len(marks) - 1), _is_moment(given["x"], schema)

    def as_given(_: Answer) -> Node:
        spelt = {_number(item): label_of(literal(item)) for item in choices(given[option])}
        texts = [f"{edge:.6g}" if spelt[edge] == "None" else spelt[edge] for edge in marks]
        named = labels or interval_labels(texts, right, closed)
        return Bins(given["x"], tuple(marks), tuple(named), right, closed).fixed_in(node)

    def fixed(answer: Answer) -> Node:
        low, high = answer[0], answer[-1]
        found = answer if option == "q" else np.linspace(low, high, len(marks)).tolist()
        # The outer intervals have no end, so that every new row has one.
        ends = [-math.inf, *(edge if edge < high else math.inf for edge in found[1:-1]), math.inf]
        kept = [i for i, (lower, upper) in enumerate(pairwise(ends)) if lower < upper]
        edges = sorted(set(ends))
        spelt = interval_labels(_spelt(edges, is_time), right, False)
        named = [labels[i] for i in kept] if labels else spelt
        return Bins(given["x"], tuple(edges), tuple(named), right, False).fixed_in(node)

    if option == "q":
        return Lesson(Question(given["x"], tuple(marks)), fixed)
    return Lesson(Question(given["x"], (0.0, 1.0)), fixed) if is_count else Lesson(None, as_given)


def _spelt(edges: list[float], is_time: bool) -> list[str]:
    """With few digits, but enough to tell them apart. The first and last are infinite."""
    if is_time:
        moments = (np.array(edges[1:-1]) * 86_400e6).astype("datetime64[us]")
        forms = (np.datetime_as_string(moments, unit).tolist() for unit in ("D", "m", "s", "us"))
    else:
        rounded = ([float(f"{edge:.{n}g}") for edge in edges[1:-1]] for n in range(4, 18))
        forms = ([label_of(edge) for edge in form] for form in rounded)
    plain = list(map(repr, edges[1:-1]))
    return ["-inf", *next((form for form in forms if len(set(form)) == len(form)), plain), "inf"]


def _is_moment(node: Node, schema: Schema) -> bool:
    return is_column(node) and domain_of(label_field(node, schema).type) == "moment"


def _labels(given: dict[str, Node], count: int) -> list[str] | None:
    if (node := given.get("labels")) is None:
        return None
    labels = [literal(item) for item in choices(node)]
    if None in labels or not count == len(labels) == len(set(map(label_of, labels))):
        raise node.error(f"labels takes a different text for each of the {count} intervals.")
    return list(map(label_of, labels))


def _is_count(node: Node) -> bool:
    return choices(node) == (node,)


def _even_shares(parts: int) -> tuple[float, ...]:
    return tuple(part / parts for part in range(parts + 1))


def _number(node: Node) -> float:
    if node.names() or node.op == "flag":
        raise node.error(f"Expected a number, not {node}.")
    check_numeric(node, {})
    if math.isnan(value := float(Evaluator({}, 1, backends.host()).array(node)[0])):
        raise node.error(f"{node} is not a number.")
    return value


def _numbers(node: Node) -> list[float]:
    return list(map(_number, choices(node)))


def _count(given: dict[str, Node], option: str, allowed: range, default: int) -> int:
    if (node := given.get(option)) is None:
        return default
    if (value := literal(node)) not in allowed:
        raise node.error(
            f"{option} must be a whole number from {allowed[0]} to {allowed[-1]:,}, not {node}."
        )
    return int(value or 0)


def _flag(given: dict[str, Node], option: str, default: bool) -> bool:
    if (node := given.get(option)) is None:
        return default
    if node.op != "flag":
        raise node.error(f"{option} must be True or False, not {node}.")
    return str(node.value)[0] in "Tt"
