"""Textbook regression on a matrix in memory, in extended precision, with none of our code."""

import re
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.optimize import linprog

WIDE = np.longdouble
CATEGORIES = ("g", "h", "flag")


def named_columns(rows, names):
    """The design matrix whose columns have these names, such as 'x:g[b]'."""
    matrix = np.ones((len(rows), len(names)), WIDE)
    for j, name in enumerate(names):
        for part in name.split(":") if name != "Intercept" else ():
            column, level = re.fullmatch(r"(\w+)(?:\[(.*)\])?", part).groups()
            values = rows[column].to_numpy()
            matrix[:, j] *= values.astype(WIDE) if level is None else values.astype(str) == level
    return matrix


def span(rows, terms, intercept):
    """Columns that span the terms, with a dummy for every cell and so no reference level."""
    names = ["Intercept"] * intercept
    for term in terms:
        parts = [
            [f"{c}[{level}]" for level in rows[c].unique()] if c in CATEGORIES else [c]
            for c in term
        ]
        names += map(":".join, product(*parts))
    return named_columns(rows, names)


class Factored:
    """Gram-Schmidt in the order of the columns: X[:, kept] @ inverse = q."""

    def __init__(self, X):
        self.q, self.kept = np.empty((len(X), 0), WIDE), np.zeros(X.shape[1], bool)
        self.inverse, self.null = np.empty((2, X.shape[1], 0), WIDE)
        lengths = np.sqrt((X**2).sum(axis=0))
        for j, column in enumerate(X.T):
            weights = np.eye(X.shape[1], dtype=WIDE)[j]
            for _ in range(3):
                shares = column @ self.q
                column, weights = column - self.q @ shares, weights - self.inverse @ shares
            length, size = np.sqrt(column @ column), abs(weights) @ lengths
            self.kept[j] = length > 1e-14 * size
            if self.kept[j]:
                self.q = np.column_stack([self.q, column / length])
                self.inverse = np.column_stack([self.inverse, weights / length])
            else:
                self.null = np.column_stack([self.null, weights / max(size, 1e-200)])

    def solve(self, y):
        return self.inverse @ (y @ self.q)

    def rss(self, y):
        return ((y - self.q @ (y @ self.q)) ** 2).sum()

    def doubt(self, combinations):
        """Near 1e-16 for each row that is estimable, and far above that for any other."""
        lengths = np.sqrt(((combinations @ self.inverse) ** 2).sum(axis=1))
        return abs(combinations @ self.null).max(axis=1, initial=0) / np.maximum(lengths, 1e-200)


@dataclass
class Linearised:
    """A model at its solution: all that its errors depend on."""

    coef: np.ndarray
    jacobian: np.ndarray
    residuals: np.ndarray
    variance: np.ndarray
    deviance: float


def least_squares(X, y, w, ridge=None, pull=None):
    """Minimise the weighted RSS + sum(ridge b^2) + 2 pull'b."""
    matrix, target = X * np.sqrt(w)[:, None], y * np.sqrt(w)
    if ridge is not None:
        matrix, target = np.vstack([matrix, np.diag(np.sqrt(ridge))]), np.append(target, 0 * ridge)
    factored = Factored(matrix)
    coef = factored.solve(target)
    coef = coef if pull is None else coef - factored.inverse @ (pull @ factored.inverse)
    residuals = y - X @ coef
    return Linearised(coef, X, residuals, np.ones(len(y)), w @ residuals**2)


def _xlogy(x, y):
    return x * np.log(np.where(x > 0, y, 1))


def glm_terms(family, y, eta):
    """The residual, the variance and the deviance of each row."""
    if family == "poisson":
        mean = np.exp(eta)
        return y - mean, mean, 2 * (_xlogy(y, y) - y * eta - y + mean)
    up, down = np.logaddexp(0, -eta), np.logaddexp(0, eta)
    deviance = 2 * (y * up + (1 - y) * down + _xlogy(y, y) + _xlogy(1 - y, 1 - y))
    return y * np.exp(-down) - (1 - y) * np.exp(-up), np.exp(-up - down), deviance


def glm(family, X, y, w, offset, ridge):
    """Newton's method with halving. None if it does not settle."""
    kept = Factored(np.vstack([X, np.diag(np.sqrt(ridge))])).kept
    coef = np.zeros(X.shape[1], WIDE)
    if family == "poisson":
        start = y + y.mean() / 10
        coef[kept] = least_squares(X[:, kept], np.log(start) - offset, w * start, ridge[kept]).coef

    def objective(coef):
        return w @ glm_terms(family, y, X @ coef + offset)[2] + ridge @ coef**2

    for _ in range(300):
        residuals, variance, deviance = glm_terms(family, y, X @ coef + offset)
        weighted = np.vstack([X * np.sqrt(w * variance)[:, None], np.diag(np.sqrt(ridge))])
        inverse, step = Factored(weighted[:, kept]).inverse, 0 * coef
        step[kept] = inverse @ (((w * residuals) @ X - ridge * coef)[kept] @ inverse)
        if (abs(X @ step) <= 1e-9 * (1 + abs(X @ coef))).all():
            return Linearised(coef + step, X, residuals, variance, w @ deviance)
        level = objective(coef)
        while not objective(coef + step) <= level + 1e-17 * (abs(level) + w @ abs(y)):
            step /= 2
        coef = coef + step
    return None


def is_separated(family, X, y):
    """Whether some direction improves a row's fit without end, and spoils none."""
    ordinary = X / np.maximum(np.median(abs(X), axis=0), abs(X).max(axis=0) * 1e-12 + 1e-300)
    dummies = ((X == 0) | (X == 1)).all(axis=0)
    rows = np.where(dummies, X, ordinary)
    rows = Factored(rows / np.maximum(np.sqrt((rows**2).sum(axis=1)), 1e-300)[:, None]).q
    return has_endless_direction(family, rows, y)


def has_endless_direction(family, rows, y):
    """For orthonormal columns."""
    signs = np.where(y == 0, -1.0, (y == 1) * float(family == "binomial"))
    rows = rows.astype(float) * len(rows) ** 0.5
    ends, inside = (rows * signs[:, None])[signs != 0], rows[signs == 0]
    if not ends.size:
        return False
    equal = (inside, np.zeros(len(inside))) if len(inside) else (None, None)
    problem = (-ends.sum(axis=0), -ends, np.zeros(len(ends)), *equal, (-1, 1))
    best = linprog(*problem)
    if not best.success:  # Zero is always feasible, but an older presolve may round it away.
        best = linprog(*problem, options={"presolve": False})
    return -best.fun > 1e-4


def standard_errors(model, kept, w, counts, cov, clusters, dispersion=None):
    """For the kept columns: the errors, their scale, and which rest on a leverage near 1."""
    X = model.jacobian[:, kept]
    inverse = Factored(X * np.sqrt(w * counts * model.variance)[:, None]).inverse
    n, df = counts.sum(), counts.sum() - kept.sum()
    lengths = np.sqrt((inverse**2).sum(axis=1))
    typical = lengths * np.sqrt(model.deviance / n)
    if df <= 0 and (cov != "classical" or dispersion is None):
        return np.full(len(lengths), np.nan), typical, False
    if cov == "classical":
        return lengths * np.sqrt(dispersion or model.deviance / df), typical, False
    white = X @ inverse
    scores, lone, nearly = white * (w * model.residuals)[:, None], white[:0], white[:0]
    if cov == "cluster":
        meat = cluster_meat(scores * counts[:, None], clusters) * (n - 1) / df
    else:
        room = 1 - w * model.variance * (white**2).sum(axis=1)
        if cov in ("hc2", "hc3"):
            units = white * np.sqrt(w * model.variance)[:, None]
            lone, nearly = units[room <= 1e-15], units[room <= 1e-6]
        room = np.where(room > 1e-15, room, np.inf)
        factor = {"hc0": 1, "hc1": n / df, "hc2": 1 / room, "hc3": room**-2}[cov]
        meat = scores.T @ (scores * (counts * factor)[:, None])
    se = np.sqrt(abs(((inverse @ meat) * inverse).sum(axis=1)))
    decided, touched = (abs(inverse @ m.T).max(axis=1, initial=0) / lengths for m in (lone, nearly))
    scale = np.maximum(typical, lengths * np.sqrt(meat.trace()))
    return np.where(decided > 1e-5, np.nan, se), scale, touched > 1e-12


def cluster_meat(scores, clusters):
    def one_way(labels):
        codes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        sums, count = np.zeros((codes.max() + 1, scores.shape[1]), WIDE), codes.max() + 1
        np.add.at(sums, codes, scores)
        return sums.T @ sums * (count / (count - 1) if count > 1 else np.nan)

    if clusters.shape[1] == 1:
        return one_way(clusters)
    meat = one_way(clusters[:, 0]) + one_way(clusters[:, 1]) - one_way(clusters)
    if not np.isfinite(meat).all():
        return meat
    values, vectors = np.linalg.eigh(meat.astype(float))
    return (vectors * np.maximum(values, 0)) @ vectors.T
