"""Comparing one fitted model with the dense reference on its own rows."""

from functools import cached_property

import numpy as np

import fastreg

from . import dense
from .dense import CATEGORIES, WIDE, Factored

# Rounding in the rows themselves moves an answer by 1e-16 times the largest wild value.
TOLERANCE = 1e-6
# Between these, float64 rows do not say whether a combination is estimable.
ESTIMABLE, NOT_ESTIMABLE = 1e-14, 1e-6


def assert_near(found, expected, scale, what):
    errors = abs(found - expected) - TOLERANCE * scale - 1e-9 * abs(expected)
    assert (errors <= 0).all(), f"{what}: {found} for {np.asarray(expected, float)}"


class Comparison:
    def __init__(self, problem, fit, rows, new):
        self.problem, self.options, self.fit, self.new = problem, problem.options, fit, new
        options = self.options
        used = {"y", *("xz" if problem.model == "nls" else sum(problem.terms, ()))}
        self.categories = [c for c in CATEGORIES if c in used]
        rows = rows[rows.u > 0.15] if "where" in options else rows
        is_held = (rows.u > 0.85) & ("test" in options)
        self.held = rows[is_held].dropna(subset=list(used))
        rows = rows[~is_held & ((rows.w != 0) | ("weights" not in options))]
        used |= {*options.get("cluster", ()), *["w"] * ("weights" in options)}
        self.rows = rows.dropna(subset=list(used))
        self.dropped, self.y = len(rows) - len(self.rows), self.rows.y.to_numpy(WIDE)
        self.w, self.counts, self.offset = (
            self._column(self.rows, option, default)
            for option, default in (("weights", 1), ("freq", 1), ("offset", 0))
        )
        self.weights = self.w * self.counts

    def _column(self, rows, option, default):
        name = self.options.get(option)
        return rows[name].to_numpy(WIDE) if name else np.full(len(rows), default, WIDE)

    def run(self):
        assert (self.fit.n, self.fit.n_dropped) == (self.counts.sum(), self.dropped)
        if not len(self.rows):
            assert np.isnan(self.fit.coef).all()
        elif "alpha" in self.options and "by" in self.options:
            self._as_if_alone()
        else:
            getattr(self, f"_{self.problem.model}", self._penalised)()

    @cached_property
    def X(self):
        return dense.named_columns(self.rows, self.fit.names)

    @cached_property
    def design(self):
        return Factored(self.X * np.sqrt(self.weights)[:, None])

    def _ols(self):
        model = dense.least_squares(self.X, self.y, self.weights)
        self._inference(model, self.design.kept, None)
        self._names_are_true()
        self._predictions(model, lambda eta: eta)
        if self.options.get("cov") == "classical" and self.fit.df_resid > 0:
            self._anova(model)

    def _glm(self):
        family, alpha = self.options["family"], self.options.get("alpha", 0)
        ridge = alpha * self._scales(self.X, self.weights) ** 2
        with np.errstate(all="ignore"):
            free = self.X[:, ridge == 0]
            is_separated = free.size and dense.is_separated(family, free, self.y)
            model = not is_separated and dense.glm(
                family, self.X, self.y, self.weights, self.offset, ridge
            )
        if is_separated and not self.fit.converged:
            assert "Separation" in str(self.fit) and np.isnan(self.fit.coef).any()
            return
        if is_separated:  # A wild row can leave less overlap than the linear program sees.
            with np.errstate(all="ignore"):
                model = dense.glm(family, self.X, self.y, self.weights, self.offset, ridge)
            assert model, "separation was not noticed"
        if not model or (not self.fit.converged and self._hangs_on_perfect_rows(model, ridge)):
            return
        assert self.fit.converged
        if alpha:
            assert_near(self.fit.deviance, model.deviance, self._mass(model), "deviance")
        else:
            self._inference(model, self.design.kept, 1)
            self._names_are_true()
        inverse = np.exp if family == "poisson" else lambda eta: np.exp(-np.logaddexp(0, -eta))
        self._predictions(model, inverse, is_penalised=bool(alpha))

    def _mass(self, model):
        return model.deviance + 1e-6 * (self.weights @ abs(self.y))

    def _hangs_on_perfect_rows(self, model, ridge):
        """Whether some term is fixed only by rows that are fitted to within 1e-8."""
        live = model.variance > 1e-8 * np.median(model.variance[self.y != 0])
        return not ridge.any() and Factored(self.X[live]).kept.sum() < self.design.kept.sum()

    def _nls(self):
        is_free = np.array([True, True, "bounds" not in self.options, True])
        assert self.fit.converged
        coef, (x, z) = self.fit.coef.astype(WIDE), self.rows[["x", "z"]].to_numpy(WIDE).T
        for _ in range(20):
            rise = np.exp(coef[2] * x)
            jacobian = np.column_stack([x**0, rise, coef[1] * x * rise, z]) * is_free
            residuals = self.y - coef[0] - coef[1] * rise - coef[3] * z
            model = dense.least_squares(jacobian, residuals, self.weights)
            model.coef = coef = coef + model.coef
        self._inference(model, is_free, None, slack=1e-8)

    def _inference(self, model, kept, dispersion, slack=0.0):
        fit, options = self.fit, self.options
        cov = "cluster" if "cluster" in options else options["cov"]
        labels = self.rows[options.get("cluster", ["firm"])].astype(str).to_numpy(str)
        with np.errstate(all="ignore"):
            se, scale, is_delicate = dense.standard_errors(
                model, kept, self.w, self.counts, cov, labels, dispersion
            )
            classical = dense.standard_errors(model, kept, self.w, self.counts, "classical", 0, 1)[
                0
            ]
        noise = classical * np.sqrt(self.weights @ self.y ** (1 if dispersion else 2))
        assert fit.df_resid == self.counts.sum() - kept.sum()
        assert np.isnan(fit.se[~kept]).all()
        size = np.sqrt(self.weights @ self.y**2) * 1e-9
        margin = (
            self._mass(model)
            if dispersion
            else model.deviance + size * (size * 1e-6 + np.sqrt(model.deviance))
        )
        assert_near(fit.deviance, model.deviance, margin, "deviance")
        shown, found = ~np.isnan(fit.coef[kept]), fit.se[kept]
        reach = np.nan_to_num(scale) + (1e-7 + slack / TOLERANCE) * noise
        assert_near(fit.coef[kept][shown], model.coef[kept][shown], reach[shown], "coef")
        has_error = shown & ~np.isnan(found)
        assert not np.isnan(se[has_error]).any(), f"se: {found} for {se}"
        assert_near(
            found[has_error],
            se[has_error],
            (3 * reach + se + 3e4 * se * is_delicate)[has_error],
            "se",
        )
        is_noise = (found <= 1e-8 * scale) & ~np.array(is_delicate) & (cov != "classical")
        assert not is_noise.any(), f"se: {found} is rounding"
        assert not (se > 1e-5 * reach + 1e-13 * noise)[
            shown & ~has_error & ~np.array(is_delicate)
        ].any(), f"se: {found} for {se}"

    def _names_are_true(self):
        """What is estimable is shown. What is shown is, once redundant whole terms are left out."""
        shown, names = ~np.isnan(self.fit.coef), self.fit.names
        assert self.fit.aliased == [
            n for n, k in zip(names, self.design.kept, strict=True) if not k
        ]
        assert shown[self.design.doubt(np.eye(len(names))) < ESTIMABLE].all()
        terms = np.array([":".join(p.split("[")[0] for p in name.split(":")) for name in names])
        stays = np.isin(terms, terms[self.design.kept])
        doubt = Factored(self.X[:, stays]).doubt(np.eye(stays.sum()))
        assert (doubt[shown[stays]] < NOT_ESTIMABLE).all(), "a contrast under a false name"

    def _predictions(self, model, mean, is_penalised=False):
        for rows in (self.new, self.held):
            if not len(rows):
                continue
            found = self.fit.predict(rows, unseen="nan")
            X = dense.named_columns(rows, self.fit.names)
            doubt = np.zeros(len(rows)) if is_penalised else self.design.doubt(X)
            for column in self.categories:
                doubt[~rows[column].isin(self.rows[column]).to_numpy()] = np.inf
            assert np.isnan(found[doubt > NOT_ESTIMABLE]).all(), "a prediction with no basis"
            assert not np.isnan(found[doubt < ESTIMABLE]).any(), "a prediction is refused"
            eta, known = X @ model.coef + self._column(rows, "offset", 0), ~np.isnan(found)
            leverage = ((X @ self.design.inverse) ** 2).sum(axis=1) * self.weights.sum()
            spread = 1 if "family" in self.options else np.sqrt(model.deviance / self.weights.sum())
            reach = TOLERANCE * spread * (1 + np.sqrt(leverage)) + 1e-13 * (
                abs(X) @ abs(model.coef)
            )
            with np.errstate(all="ignore"):
                low, high = (mean(eta + side * reach).astype(float) for side in (-1, 1))
            assert ((low <= found) & (found <= high))[known].all(), f"{found} for {mean(eta)}"
        if len(self.held):
            self._held_out(found, known)

    def _held_out(self, found, known):
        rows, test = self.held, self.fit.test
        if "family" in self.options and "weights" in self.options:
            known = known & (rows.w > 0).to_numpy()
        counts = self._column(rows, "freq", 1)[known]
        errors = abs(rows.y.to_numpy() - found)[known]
        if np.isfinite(errors).all() and errors.max(initial=0) < 1e100:
            assert test.n == counts.sum()
            if test.n:
                size = 1e-7 * abs(self.problem.data.y).max()
                assert_near(test.mae, counts @ errors / test.n, test.mae + size, "held-out MAE")

    def _anova(self, model):
        root, table = np.sqrt(self.weights), self.fit.anova().to_pydict()
        terms = {":".join(term): set(term) for term in self.problem.terms}

        def fitted(names):
            X = dense.span(self.rows, [n.split(":") for n in names], self.problem.intercept)
            factored = Factored(X * root[:, None])
            return np.array([factored.kept.sum(), -factored.rss(self.y * root)])

        rounding = 1e-24 * (self.weights @ self.y**2)
        for name, df, f in zip(table["term"], table["df"], table["f"], strict=True):
            others = [other for other, parts in terms.items() if not terms[name] <= parts]
            rank, gain = fitted([*others, name]) - fitted(others)
            assert df == rank, f"the df of {name}"
            if df and model.deviance > 1e8 * rounding:
                expected = gain / df / (model.deviance / self.fit.df_resid)
                blur = 1e-11 * -fitted(others)[1] / model.deviance * self.fit.df_resid
                assert_near(f, expected, 1 + expected + blur, f"the F of {name}")

    def _scales(self, X, weights):
        means = weights @ X / weights.sum()
        spreads = np.sqrt(weights @ (X - means) ** 2 / weights.sum())
        spreads = np.where(spreads > 1e-14 * abs(means), spreads, np.where(means, abs(means), 1))
        is_slope = np.array(self.fit.names) != "Intercept"
        return is_slope * (spreads if self.options.get("standardize") else WIDE(1))

    def _penalised(self):
        fit, weights, scales = self.fit, self.weights, self._scales(self.X, self.weights)
        ratio = {"ridge": 0, "lasso": 1, "elastic_net": 0.5}[self.problem.model]
        strength, positive = fit.alpha * (weights.sum() if ratio else 1), "positive" in self.options
        l1, l2 = strength * ratio * scales, strength * (1 - ratio) * scales**2
        assert fit.converged and not (positive and (fit.coef[scales > 0] < 0).any())
        # With the signs that were found, the solution is that of one linear system.
        on = (fit.coef != 0) | (scales == 0) | (not ratio and not positive)
        model = dense.least_squares(
            self.X[:, on], self.y, weights, l2[on], (l1 * np.sign(fit.coef))[on]
        )
        coef = np.zeros(len(on), WIDE)
        coef[on], model.coef = model.coef, coef

        def objective(b):
            return weights @ (self.y - self.X @ b) ** 2 / 2 + l1 @ abs(b) + l2 @ b**2 / 2

        lengths = np.sqrt(weights @ self.X**2)
        rounding = 1e-15 * (np.sqrt(weights @ self.y**2) + lengths @ abs(coef))
        best, pulls = objective(coef), (weights * model.residuals) @ self.X
        assert objective(fit.coef) - best <= 1e-10 * best + 10 * rounding**2
        excess = (pulls if positive else abs(pulls)) - l1 * (1 + 1e-9)
        assert (excess <= lengths * (1e-9 * np.sqrt(model.deviance) + rounding))[~on].all()
        rss = weights @ (self.y - self.X @ fit.coef) ** 2
        assert_near(fit.rss, rss, rss + 1e7 * rounding * (np.sqrt(rss) + rounding), "rss")
        if not ratio:
            self._predictions(model, lambda eta: eta, is_penalised=True)
        if "cv" in self.options and not ratio and not positive:
            self._cross_validation()

    def _cross_validation(self):
        errors, folds = [], self.rows.fold.to_numpy()
        for fold in np.unique(folds):
            X, y, w, held = self.X, self.y, self.weights, folds == fold
            ridge = self._scales(X[~held], w[~held]) ** 2
            fits = [
                dense.least_squares(X[~held], y[~held], w[~held], a * ridge)
                for a in self.options["alpha"]
            ]
            errors.append([w[held] @ (y - X @ f.coef)[held] ** 2 / w[held].sum() for f in fits])
        mse, path = np.mean(errors, axis=0), self.fit.path.to_pydict()
        scale = mse + 1e-8 * np.sqrt(mse * (self.y**2).max())
        assert_near(np.array(path["mse"]), mse, scale, "CV error")
        se = np.std(errors, axis=0, ddof=1) / np.sqrt(len(errors))
        assert_near(np.array(path["mse_se"]), se, scale, "its standard error")

    def _as_if_alone(self):
        """A penalty depends on the coding, and so the group's own fit is the one to check."""
        options = {name: value for name, value in self.options.items() if name != "by"}
        own = self.problem.data[self.problem.data.s == self.rows.s.iloc[0]]
        if "cv" in options and self.rows.fold.nunique() < 2:
            return
        alone = getattr(fastreg, self.problem.model)(self.problem.formula, own, **options)
        problem = type(self.problem)(**{**vars(self.problem), "options": options, "data": own})
        type(self)(problem, alone, own, self.new).run()
        assert alone.converged == self.fit.converged
        if alone.converged and alone.alpha == self.fit.alpha:
            size = 1 if "family" in options else abs(self.y).max()
            expected = alone.predict(self.rows)
            assert_near(
                self.fit.predict(self.rows), expected, 1e-1 * (size + abs(expected)), "alone"
            )
            is_shown = ~np.isnan(np.atleast_2d(self.fit.coef)).all(axis=0)
            assert set(np.array(self.fit.names)[is_shown]) <= set(alone.names)
        else:
            assert not alone.converged or np.allclose(self.fit.path["mse"], alone.path["mse"], 1e-6)
