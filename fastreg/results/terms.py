"""Terms by name: one coefficient, the reference levels, and expressions that are made of terms."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ..design.contrasts import INTERCEPT
from ..design.references import reduced_factors
from ..errors import FormulaError, OptionError, TermError, listing, nearest
from ..fitted.choosing import named, respaced, term_groups
from ..formula.nodes import Node, name
from ..formula.parser import parse
from ..models.base import Model
from ..models.multinomial import Multinomial
from ..text import plain
from ..values import labels_of

_OTHER_INTERCEPTS = ("const", "(Intercept)", "_cons")


@dataclass(frozen=True)
class Coefficient:
    """With the ends of its 95% interval. Those of a multinomial fit are arrays, by class."""

    term: str
    coef: Any
    se: Any
    t: Any
    p: Any
    lower: Any
    upper: Any

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(asdict(self)))


def reference_levels(model: Model) -> Iterator[tuple[str, Any]]:
    """Each category whose levels are measured from one of them, and an array of just that one."""
    contrasts = (model.logits if isinstance(model, Multinomial) else model).contrasts
    if contrasts is None or not contrasts.levels:
        return
    reduced = {factor for piece in contrasts.design.pieces for factor in reduced_factors(piece)}
    for number in sorted(reduced):
        if len(level := contrasts.levels[number][contrasts.references[number] :][:1]):
            yield contrasts.design.factors[number].label, level


def position_of(model: Model, term: object) -> int:
    """In `names`."""
    if not isinstance(term, str):
        raise TermError(f"Give a term's name, not {term!r:.60}. fit.coef goes by position.")
    try:
        return model.names.index(term if term in model.names else respaced(model, term))
    except ValueError:
        raise TermError(no_term(model, term)) from None


def no_term(model: Model, term: str) -> str:
    """Why there is none of that name, and what may have been meant."""
    names, message = model.names, f"The model has no term {term!r}."
    # Treatment coding, as statsmodels spells it.
    ours = re.sub(r"C\(([^,()]*)[^()]*\)", r"\1", term).replace("[T.", "[")
    ours = INTERCEPT if term in _OTHER_INTERCEPTS else respaced(model, ours)
    for label, level in reference_levels(model):
        if ours == f"{label}[{labels_of(level)[0]}]":
            return f"{message} It is the reference level, from which the others are measured."
    if model.contrasts and any(ours in effect for effect in model.contrasts.design.formula.effects):
        return f"{message} It is absorbed, and effects() lists its levels."
    for group in term_groups(model):
        if ours == group.label and ours not in names and group.positions:
            held = names[group.positions.start : group.positions.stop]
            return f"{message} It stands for {listing(held)}."
    if ours not in names and len(holders := named(model, ours)):
        return f"{message} It is part of {listing(names[j] for j in holders)}."
    parts = sorted(ours.split(":"))
    for known in names:
        if len(known) == len(ours) and sorted(known.split(":")) == parts:
            return f"{message} Did you mean {known!r}?"
    return f"{message} {nearest(ours, names)}"


def expression_in_terms(text: str, model: Model) -> tuple[Node, dict[Node, int]]:
    """A tree whose names are terms, and where those are in `names`. `a = b` is read as a - b."""
    if not isinstance(text, str):
        raise OptionError(f"Give an expression as text, such as 'a - b', not {text!r:.60}.")
    text = respaced(model, text)
    present = {term: j for j, term in enumerate(model.names) if term in text}
    try:
        tree = parse(_numbered(text, list(present)))
    except FormulaError:
        raise FormulaError(f"Cannot read {text!r}. {_first_unknown(text, model)}") from None
    spellings, terms = {f"#{j}": term for j, term in enumerate(present)}, dict[Node, int]()

    def restored(node: Node) -> Node:
        if node.op == "name" and node.value in spellings:
            node = name(spellings[str(node.value)])
            terms[node] = present[str(node.value)]
        return replace(node, args=tuple(map(restored, node.args)), source="")

    tree = restored(Node("-", tree.args) if tree.op == "==" else tree)
    for node in tree.walk():
        if node.op in (":", "index") or (node.op == "name" and node not in terms):
            raise FormulaError(no_term(model, str(node).replace("`", "")))
    return tree, terms


def _numbered(text: str, names: Sequence[str]) -> str:
    """Names such as region[north] or I(x > 0)[True] are found first, so they need no backticks."""
    spelled = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    pattern = rf"`({spelled})`|(?<![\w.`])(?![\d.]+(?![\w.]))({spelled})(?![\w.\[`(])|(?<![<>!])==?"
    return re.sub(
        pattern, lambda m: f"`#{names.index(m[1] or m[2])}`" if m[1] or m[2] else "==", text
    )


def _first_unknown(text: str, model: Model) -> str:
    """Levels in brackets are what the parser itself cannot read."""
    for found in re.finditer(r"(?:C\([^()]*\)|[\w.]+)\[[^\]]*\]", text):
        if not any(found[0] in term for term in model.names):
            return no_term(model, found[0])
    return nearest(text.split("=")[0].strip(), model.names)
