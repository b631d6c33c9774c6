"""The elastic net from a Gram matrix: minimise b'Gb / 2 - c'b + l1 |b| + l2 b'b / 2."""

import math
from typing import Any

from .jit import helper, kernel

Array = Any
_TOLERANCE, _MOST_SWEEPS = 1e-13, 20_000
_TIE = 1e-9


@helper
def _move(gram: Array, coef: Array, gradient: Array, j: int, value: float) -> None:
    change, row = value - coef[j], gram[j]
    coef[j] = value
    for k in range(len(coef)):
        gradient[k] -= change * row[k]


@helper
def _sweep(
    gram: Array, coef: Array, gradient: Array, l1: float, l2: float, positive: bool
) -> float:
    """Minimise over each coefficient in turn. Returns the longest move, in the units of the fit."""
    longest = 0.0
    for j in range(len(coef)):
        if gram[j, j] > 0.0:
            pull = gradient[j] + gram[j, j] * coef[j]
            value = max(pull - l1, 0.0) + (0.0 if positive else min(pull + l1, 0.0))
            value /= gram[j, j] + l2
            if value != coef[j]:
                longest = max(longest, abs(value - coef[j]) * math.sqrt(gram[j, j] + l2))
                _move(gram, coef, gradient, j, value)
    return longest


@helper
def _jump(
    gram: Array, coef: Array, gradient: Array, l1: float, l2: float, active: Array, factor: Array
) -> tuple[bool, float]:
    """A Newton step on the non-zero coefficients.

    Returns whether a change of sign cut it short, and the largest inflation of a pivot.
    Sweeps alone crawl when columns are correlated. A column that the others explain gets a slight
    pivot, so that the step runs along the dependency until one of its coefficients is zero.
    """
    size, inflation = 0, 1.0
    for j in range(len(coef)):
        if coef[j] == 0.0:
            continue
        row = factor[size]
        for k in range(size + 1):
            value = gram[j, active[k]] if k < size else gram[j, j] + l2
            for i in range(k):
                value -= row[i] * factor[k, i]
            row[k] = value / factor[k, k] if k < size else value
        row[size], active[size] = math.sqrt(max(row[size], 1e-11 * gram[j, j])), j
        inflation = max(inflation, gram[j, j] / row[size] ** 2)
        size += 1
    step, share, blocker = factor[-1], 1.0, -1
    for k in range(size):
        j = active[k]
        step[k] = gradient[j] - l2 * coef[j] - math.copysign(l1, coef[j])
        for i in range(k):
            step[k] -= factor[k, i] * step[i]
        step[k] /= factor[k, k]
    for k in range(size - 1, -1, -1):
        step[k] /= factor[k, k]
        for i in range(k):
            step[i] -= factor[k, i] * step[k]
        if step[k] * coef[active[k]] < 0.0 and -coef[active[k]] / step[k] < share:
            share, blocker = -coef[active[k]] / step[k], k
    for k in range(size):
        value = 0.0 if k == blocker else coef[active[k]] + share * step[k]
        _move(gram, coef, gradient, active[k], value)
    return blocker >= 0, inflation


@helper
def _has_tie(
    gram: Array, coef: Array, gradient: Array, l1: float, positive: bool, margin: float
) -> bool:
    """Whether some term is in the model, and another is within the margin of joining it."""
    is_used = is_close = False
    for j in range(len(coef)):
        if gram[j, j] > 0.0:
            length, pull = math.sqrt(gram[j, j]), gradient[j] if positive else abs(gradient[j])
            if abs(coef[j]) * length > margin:
                is_used = True
            elif pull >= l1 - margin * length:
                is_close = True
    return is_used and is_close


@kernel
def descend(
    grams: Array,
    products: Array,
    l1: Array,
    l2: Array,
    positive: bool,
    gradient: Array,
    active: Array,
    factor: Array,
    coef: Array,
    inflation: Array,
) -> None:
    """Fill coef[problem, target, step]: step 0 from what it holds, and each later from the last.

    `inflation` says for each step how much it magnifies the rounding in the Gram. It is infinite
    if the sweeps ran out, or if that rounding may have decided which terms are in the model.
    """
    terms = grams.shape[1]
    for b in range(len(grams)):
        gram = grams[b]
        for q in range(products.shape[1]):
            for j in range(terms):
                gradient[j] = products[b, q, j]
            for j in range(terms):
                if coef[b, q, 0, j] != 0.0:
                    for k in range(terms):
                        gradient[k] -= coef[b, q, 0, j] * gram[j, k]
            for step in range(l1.shape[2]):
                current, scale = coef[b, q, step], 0.0
                for j in range(terms):
                    current[j] = coef[b, q, max(step - 1, 0), j]
                    if gram[j, j] > 0.0:
                        scale = max(scale, abs(products[b, q, j]) / math.sqrt(gram[j, j]))
                penalties = (l1[b, q, step], l2[b, q, step])
                found = 1.0
                for sweep in range(_MOST_SWEEPS):
                    longest, size = _sweep(gram, current, gradient, *penalties, positive), scale
                    for j in range(terms):
                        size = max(size, abs(current[j]) * math.sqrt(gram[j, j]))
                    if longest <= _TOLERANCE * size:
                        if _has_tie(gram, current, gradient, penalties[0], positive, _TIE * size):
                            found = math.inf
                        break
                    is_due = sweep % (1 + terms // 32) == terms // 32
                    while is_due:
                        is_due, found = _jump(gram, current, gradient, *penalties, active, factor)
                else:
                    found = math.inf
                inflation[b, q, step] = found
