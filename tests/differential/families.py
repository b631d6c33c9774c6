"""Every family against its textbook form.

Our answer is checked where it stands: Newton's step from it must vanish, and its errors and
deviances must be those of that point. Where the loss is convex, nothing else can be the answer.
"""

import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize, special

from . import dense
from .checks import ESTIMABLE, NOT_ESTIMABLE, Comparison, assert_near
from .dense import WIDE, Factored, Linearised, _xlogy

POWERS = {"gaussian": 0, "poisson": 1, "quasipoisson": 1, "gamma": 2, "inverse_gaussian": 3}
FIXED_DISPERSION = ("binomial", "poisson", "negative_binomial")


def mean_of(link, eta):
    """The mean, its complement, and its slope."""
    if link == "logit":
        mean, rest = np.exp(-np.logaddexp(0, -eta)), np.exp(-np.logaddexp(0, eta))
        return mean, rest, mean * rest
    if link == "probit":
        mean, rest = (np.exp(special.log_ndtr(s * eta.astype(float)).astype(WIDE)) for s in (1, -1))
        return mean, rest, np.exp(-eta * eta / 2) / np.sqrt(2 * WIDE(np.pi))
    if link == "cloglog":
        return -np.expm1(-np.exp(eta)), np.exp(-np.exp(eta)), np.exp(eta - np.exp(eta))
    mean = {"log": np.exp(eta), "identity": eta, "inverse": 1 / eta}[link]
    return mean, 1 - mean, {"log": mean, "identity": eta**0, "inverse": -mean * mean}[link]


class Family:
    def __init__(self, options, theta):
        self.name, self.theta = options["family"], theta
        self.is_binary = self.name in ("binomial", "quasibinomial")
        default = "logit" if self.is_binary else "identity" if self.name == "gaussian" else "log"
        self.link = options.get("link", default)
        self.power = options.get("power", POWERS.get(self.name, 1))

    def terms(self, y, eta):
        """The score, the information and the deviance of each row."""
        (mu, rest, slope), p, theta = mean_of(self.link, eta), self.power, self.theta
        error, variance = y - mu, mu**p
        if self.is_binary:
            error, variance = y * rest - (1 - y) * mu, mu * rest
            half = _xlogy(y, y / mu) + _xlogy(1 - y, (1 - y) / rest)
        elif np.isfinite(theta):
            variance = mu + mu * mu / theta
            half = _xlogy(y, y / mu) - (y + theta) * np.log1p((y - mu) / (mu + theta))
        elif p in (0, 1, 2):
            half = (error**2 / 2, _xlogy(y, y / mu) - error, error / mu - np.log(y / mu))[p]
        else:
            half = y ** (2 - p) / ((1 - p) * (2 - p)) - np.where(y, y * mu ** (1 - p), 0) / (1 - p)
            half = half + mu ** (2 - p) / (2 - p)
        ratio = np.where(variance > 0, slope / variance, 0)
        return error * ratio, slope * ratio, 2 * half


class FamilyComparison(Comparison):
    def _glm(self):
        with np.errstate(all="ignore"):
            (self._classes if self.options["family"] == "multinomial" else self._one_outcome)()

    def _reached(self):
        """The coefficients, with those that are not shown."""
        estimates = self.fit._first.for_rows
        return estimates.coef[0][:, estimates.shown].astype(WIDE)

    def _one_outcome(self):
        fit, X, w, (coef,) = self.fit, self.X, self.weights, self._reached()
        family = Family(self.options, getattr(fit, "theta", np.inf))
        ridge = self.options.get("alpha", 0) * self._scales(X, w) ** 2
        eta = X @ coef + self.offset
        if not fit.converged:
            return self._failure_is_explained(family, ridge, eta)
        scores, information, deviances = family.terms(self.y, eta)
        kept = self.design.kept | (ridge > 0)
        weighted = np.vstack([X * np.sqrt(w * information)[:, None], np.diag(np.sqrt(ridge))])
        inverse = Factored(weighted[:, kept]).inverse
        whitened = ((w * scores) @ X - ridge * coef)[kept] @ inverse
        pearson = w @ np.where(information > 0, scores**2 / information, 0)
        assert abs(whitened).max(initial=0) <= 1e-6 * np.sqrt(pearson + self._unit(family, eta))
        assert_near(
            fit.deviance, w @ deviances, w @ deviances + self._unit(family, eta), "deviance"
        )
        self._null_deviance(family)
        if "theta" not in self.options and family.name == "negative_binomial":
            self._theta(np.exp(eta).astype(float))
        model = Linearised(coef, X, scores, information, pearson)
        if not ridge.any() and fit.df_resid > 0 and pearson > 1e-20 * self._unit(family, eta):
            self._errors(model, 1 if family.name in FIXED_DISPERSION else None)
            self._names_are_true()
        self._new_rows(lambda X, offset: mean_of(family.link, X @ coef + offset)[0], ridge)

    def _new_rows(self, predicted, ridge):
        new, found = (
            dense.named_columns(self.new, self.fit.names),
            self.fit.predict(self.new, "nan"),
        )
        doubt = self.design.doubt(new) * (not ridge.any())
        for column in self.categories:
            doubt[~self.new[column].isin(self.rows[column]).to_numpy()] = np.inf
        assert np.isnan(found[doubt > NOT_ESTIMABLE]).all(), "a prediction with no basis"
        expected = predicted(new, self._column(self.new, "offset", 0)).astype(float)
        size = abs(self.y).max()
        assert_allclose(
            found[doubt < ESTIMABLE], expected[doubt < ESTIMABLE], 1e-5, 1e-9 * float(size)
        )

    def _unit(self, family, eta):
        """A deviance that is small for these targets."""
        sizes = family.terms(self.y, eta)[1] * (
            eta**2 if family.link in ("identity", "inverse") else 1
        )
        return 1e-4 * self.weights @ sizes

    def _failure_is_explained(self, family, ridge, eta):
        text, free = str(self.fit), self.X[:, ridge == 0]
        kind = "binomial" if family.is_binary else "poisson"
        if "Separation" in text:
            scores = abs(family.terms(self.y, eta)[0])
            live = (scores > 1e-8 * np.median(scores)) | ((self.y > 0) & (self.y != 1))
            hangs = Factored(self.X[live]).kept.sum() < self.design.kept.sum()
            assert hangs or dense.is_separated(kind, free, np.maximum(self.y, 0))
        else:
            assert (family.name, family.link) in (("binomial", "log"), ("poisson", "identity"))
            assert ("at the edge" in text) == (abs(eta).min() < 1e-4 * self._edge_unit(family))

    def _edge_unit(self, family):
        return 1 if family.link == "log" else self.weights @ self.y / self.weights.sum()

    def _null_deviance(self, family):
        def deviance(level):
            return self.weights @ family.terms(self.y, level + self.offset)[2]

        def slope(level):
            return float(self.weights @ family.terms(self.y, level + self.offset)[0])

        level, mean = 0, self.weights @ self.y / self.weights.sum()
        if self.problem.intercept and family.link in ("identity", "inverse"):
            level = self.weights @ (self.y - self.offset) / self.weights.sum()
            level = level if family.link == "identity" else 1 / level
        elif self.problem.intercept:
            low, high = (
                (-5, 1 if family.link != "log" else -1e-9)
                if family.is_binary
                else (float(np.log(mean)) + np.array([-2, 2]))
            )
            level = optimize.brentq(slope, low, high, xtol=1e-12)
        scale = deviance(level) + self._unit(family, level + self.offset)
        assert_near(self.fit.null_deviance, deviance(level), scale, "null deviance")

    def _theta(self, mean):
        y, w, theta = self.y.astype(float), self.weights.astype(float), self.fit.theta
        if np.isinf(theta):
            assert w @ ((y - mean) ** 2 - y) < 1e-6 * w @ y
        else:
            gaps = special.digamma(y + theta) - special.digamma(theta)
            slopes = gaps - np.log1p(mean / theta) + (mean - y) / (theta + mean)
            assert abs(w @ slopes) < 1e-5 * w @ abs(slopes) + 1e-14 * w.sum()

    def _labels(self):
        return self.rows[self.options.get("cluster", ["firm"])].astype(str).to_numpy(str)

    def _errors(self, model, dispersion):
        kept, cov = (
            self.design.kept,
            "cluster" if "cluster" in self.options else self.options["cov"],
        )
        se, scale, is_delicate = dense.standard_errors(
            model, kept, self.w, self.counts, cov, self._labels(), dispersion
        )
        self._same_errors(self.fit.se[kept], self.fit.coef[kept], se, scale, np.array(is_delicate))

    def _same_errors(self, found, coef, se, scale, is_delicate):
        shown, has_error = ~np.isnan(coef), ~np.isnan(found)
        reach = 3 * np.nan_to_num(scale) + se + 3e4 * se * is_delicate
        assert_near(found[has_error], se[has_error], reach[has_error], "se")
        assert not (se > 1e-5 * scale)[shown & ~has_error & ~is_delicate].any(), f"se: {found}"

    def _classes(self):
        fit, X, w, coef = self.fit, self.X, self.weights, self._reached()
        marks, others = self.y[:, None] == np.array(fit.classes), len(coef)
        ridge = self.options.get("alpha", 0) * self._scales(X, w) ** 2
        if not fit.converged:
            return self._classes_separate(marks, X[:, ridge == 0])
        p = _softmax(X @ coef.T)
        kept, own = np.tile(self.design.kept | (ridge > 0), others), np.eye(others + 1)[:, 1:]
        roots = np.sqrt(w[:, None] * p)[:, :, None] * (own - p[:, None, 1:])
        weighted = np.einsum("rck,rj->rckj", roots, X).reshape(-1, coef.size)
        penalty = np.kron(own - 1 / (others + 1), np.diag(np.sqrt(ridge)))
        inverse = Factored(np.vstack([weighted, penalty])[:, kept]).inverse
        scores = np.einsum("rk,rj->rkj", (marks - p)[:, 1:], X).reshape(len(X), -1)
        slope = w @ scores - penalty.T @ (penalty @ coef.ravel())
        assert abs(slope[kept] @ inverse).max() <= 1e-6 * np.sqrt(w.sum())
        assert_near(fit.deviance, -2 * w @ np.log(p[marks]), w.sum(), "deviance")
        shares = (
            w @ marks / w.sum() if self.problem.intercept else np.full(others + 1, 1 / (others + 1))
        )
        assert_near(fit.null_deviance, -2 * _xlogy(w @ marks, shares).sum(), w.sum(), "null")
        self._new_rows(lambda X, _: _softmax(X @ coef.T), ridge)
        if not ridge.any() and fit.df_resid > 0:
            self._class_errors(scores[:, kept] @ inverse * self.w[:, None], inverse, kept)

    def _class_errors(self, scores, inverse, kept):
        n, counts, cov = self.counts.sum(), self.counts[:, None], self.options.get("cov")
        meat, df = np.eye(len(inverse), dtype=WIDE), n - kept.sum()
        if cov is None:
            meat = dense.cluster_meat(scores * counts, self._labels()) * (n - 1) / df
        elif cov != "classical":
            meat = scores.T @ (scores * counts) * (n / df if cov == "hc1" else 1)
        se = np.sqrt(abs(((inverse @ meat) * inverse).sum(axis=1)))
        scale = np.sqrt((inverse**2).sum(axis=1) * meat.trace())
        found = (values.ravel()[kept] for values in (self.fit.se, self.fit.coef))
        self._same_errors(*found, se, scale, np.array(False))

    def _classes_separate(self, marks, free):
        """Each row's class against each other class is a binomial event."""
        own = np.eye(marks.shape[1])[:, 1:]
        gaps = own[marks.argmax(axis=1)][:, None] - own
        rows = np.einsum("rck,rj->rckj", gaps, free)[~marks].reshape(
            -1, own.shape[1] * free.shape[1]
        )
        assert "Separation" in str(self.fit) and np.isnan(self.fit.coef).any()
        assert dense.has_endless_direction("binomial", Factored(rows).q, np.ones(len(rows))) or (
            abs(self.X).max() > 1e3
        )


def _softmax(eta):
    eta = np.column_stack([np.zeros(len(eta)), eta])
    odds = np.exp(eta - eta.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
