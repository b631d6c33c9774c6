"""Which of a model's terms `keep=` and `drop=` mean, wherever they are taken."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from ..columns import Array
from ..design.contrasts import INTERCEPT, Contrasts
from ..design.plan import Piece, column_names
from ..design.terms import term_label
from ..errors import OptionError, nearest
from ..formula.terms import Term, whole_of
from ..models.base import Model
from ..models.multinomial import Multinomial
from ..values import labels_of

Patterns = str | Sequence[str] | None
Pieces = list[tuple[Piece, range]]
"""Some pieces of a design, each with its columns."""


class TermGroup(NamedTuple):
    """Neighbouring terms that the formula writes as one."""

    label: str
    positions: range
    """In `names`."""
    kind: Literal["number", "array", "levels", "by level"]
    """The last is for `i()`, whose levels are what the model is about."""
    words: frozenset[str]
    """What else it answers to: the columns and the expressions in it."""


def term_groups(model: Model) -> list[TermGroup]:
    if isinstance(model, Multinomial):
        return list(_of_each_class(model))
    if (contrasts := model.contrasts) is None:
        pairs = enumerate(model.names)
        return [TermGroup(name, range(j, j + 1), "number", frozenset()) for j, name in pairs]
    constant = [TermGroup(INTERCEPT, range(1), "number", frozenset())] if model.intercept else []
    return [*constant, *_written_terms(contrasts, 0 if model.intercept else 1)]


def _of_each_class(model: Multinomial) -> Iterator[TermGroup]:
    groups, size = term_groups(model.logits), len(model.logits.names)
    for number, name in enumerate(labels_of(model.classes)[1:]):
        for label, own, kind, words in groups:
            positions = range(number * size + own.start, number * size + own.stop)
            yield TermGroup(f"{name}:{label}", positions, kind, words | {label, name})


def _written_terms(contrasts: Contrasts, first: int) -> Iterator[TermGroup]:
    def owner(pair: tuple[Piece, range]) -> str | Term:
        term = pair[0].term
        if pair[0].width:
            return term[0].label
        is_array = term[0].op == "index" and not term[1:]
        return term[0].args[0].label if is_array else tuple(map(whole_of, term))

    pairs = zip(contrasts.design.pieces, contrasts.spans, strict=True)
    for whole, alike in groupby(pairs, owner):
        members = list(alike)
        term = members[0][0].term
        positions = range(members[0][1].start - first, members[-1][1].stop - first)
        if isinstance(whole, str):
            yield TermGroup(whole, positions, "array", frozenset())
            continue
        written = tuple(whole_of(node) if node.op == "basis" else node for node in term)
        words = {term_label(written), *(node.label for node in (*written, *whole))}
        kind: Literal["number", "levels", "by level"] = "number"
        if any(piece.factors for piece, _ in members):
            kind = "by level" if any(node.calls("i") for node in term) else "levels"
        yield TermGroup(
            term_label(whole), positions, kind, frozenset([*words, *column_names(term)])
        )


def pattern_list(option: str, patterns: Patterns) -> list[str]:
    listed = [patterns] if isinstance(patterns, str) else [] if patterns is None else patterns
    if not (isinstance(listed, list | tuple) and all(isinstance(text, str) for text in listed)):
        raise OptionError(
            f"{option} takes the names of terms, one or a list, not {patterns!r:.60}."
        )
    return list(listed)


def _matching(pattern: str, names: Sequence[str]) -> Array:
    """The positions of the names in which a regular expression is found."""
    try:
        search = re.compile(pattern).search
    except re.error:
        return np.arange(0)
    return np.array([j for j, name in enumerate(names) if search(name)], np.int64)


def respaced(model: Model, text: str) -> str:
    """With calls spaced as in `names`, which may not be how the formula had them."""
    squeezed = text.replace(" ", "")
    words = {word for group in term_groups(model) for word in group.words} if "(" in text else ()
    for word in sorted(word for word in words if "(" in word and word.replace(" ", "") in squeezed):
        tokens = re.findall(r"'[^']*'|\"[^\"]*\"|`[^`]*`|[\w.]+|\S", word)
        text = word.join(re.split(" *".join(map(re.escape, tokens)), text))
    return text


def named(model: Model, pattern: str) -> Array:
    """The positions of the term of that name, and of all those that a variable of it is in."""
    found = _named_exactly(model, pattern)
    return found if len(found) else _named_exactly(model, respaced(model, pattern))


def _named_exactly(model: Model, pattern: str) -> Array:
    groups = [g for g in term_groups(model) if pattern == g.label or pattern in g.words]
    if groups:
        return np.concatenate([np.arange(g.positions.start, g.positions.stop) for g in groups])
    if isinstance(model, Multinomial) and pattern in (names := model.logits.names):
        return np.arange(names.index(pattern), len(model.names), len(names))
    return np.array([model.names.index(pattern)] if pattern in model.names else [], np.int64)


def chosen(
    names: Callable[[], Sequence[str]],
    count: int,
    by_name: Callable[[str], Array],
    keep: Patterns,
    drop: Patterns,
) -> Array:
    """Positions, in the order of `keep`. A pattern that is no name is a regular expression."""

    def found(option: str, patterns: Patterns) -> Array:
        parts = [np.arange(0)]
        for pattern in pattern_list(option, patterns):
            positions = by_name(pattern)
            # As an expression, "g[x]" would be found in "gx".
            if not len(positions) and not re.fullmatch(r"[^\\]*\w\[[^\]]*\]", pattern):
                positions = _matching(pattern, names())
            if not len(positions):
                raise OptionError(f"{option}={pattern!r} is no term. {nearest(pattern, names())}")
            parts.append(positions)
        joined = np.concatenate(parts)
        return joined[np.sort(np.unique(joined, return_index=True)[1])]

    positions = np.arange(count) if keep is None else found("keep", keep)
    return positions if drop is None else positions[~np.isin(positions, found("drop", drop))]


def chosen_terms(model: Model, keep: Patterns, drop: Patterns) -> Array:
    """Positions in `names`."""
    count = model.contrasts.size - (not model.intercept) if model.contrasts else len(model.names)
    return chosen(lambda: model.names, count, lambda text: named(model, text), keep, drop)


def names_at(model: Model, positions: Sequence[int]) -> list[str]:
    """Those at some positions in `names`. There may be a million, of which few are wanted."""
    if model.contrasts is None or len(positions) > model.contrasts.size // 20:
        return [model.names[position] for position in positions]
    return model.contrasts.names_at(position + (not model.intercept) for position in positions)


def columns_of(pieces: Pieces) -> Array:
    return np.concatenate([np.arange(span.start, span.stop) for _, span in pieces])
