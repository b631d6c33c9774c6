"""Seeded panels against dense dummies. FASTREG_DRAWS asks for more."""

import os

import numpy as np
import pytest
from differential import dense
from differential.panels import Reference, draw
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less

import fastreg
from fastreg.errors import DataError

DRAWS = int(os.environ.get("FASTREG_DRAWS", 200)) // 4
# Later draws that have each caught a fault which the first ones miss.
RARE = [62, 64, 71, 119, 350, 358, 1178]

pytestmark = [
    pytest.mark.sweep,
    pytest.mark.skipif(
        np.finfo(np.longdouble).nmant < 63, reason="the reference needs extended precision"
    ),
    pytest.mark.filterwarnings("ignore::fastreg.FastregWarning"),
]


def check_counts(fit, reference):
    n, usable = reference.counts.sum(), reference.counts_of(reference.usable).sum()
    assert (fit.n, fit.n_singletons + fit.n_separated) == (n, usable - n)


def check_span(reference, design):
    """The named terms span all that the formula asks for."""
    terms = [term.split(":") for term in reference.panel.terms + reference.panel.endogenous]
    wider = np.hstack([design, dense.span(reference.rows, terms, False)])
    assert dense.Factored(wider).kept.sum() == design.shape[1]


def check_estimates(fit, reference, model, own):
    """`own` marks those of the fit's terms that were kept, which end the design."""
    first = len(model.coef) - own.sum()
    expected, (se, scale) = model.coef[first:], reference.standard_errors(model, first)
    is_shown = ~np.isin(fit.names, fit.undetermined)[own]
    gaps = abs(fit.coef[own] - expected) / np.fmax(abs(expected), scale)
    assert_array_less(gaps[is_shown], 1e-10)
    is_known = is_shown & (se > 1e-5 * scale)
    # A GLM's errors have the weights from before its last step.
    limit = 1e-7 if reference.panel.family else 1e-9
    assert_array_less((abs(fit.se[own] - se) / scale)[is_known], limit)
    assert not (fit.se[own] > 1e-4 * scale)[~is_known].any()


def check(fit, reference):
    check_counts(fit, reference)
    if not fit.n:
        assert np.isnan(fit.coef).all()
        return
    design = reference.design(fit.names)
    kept = dense.Factored(design).kept
    model, own = reference.solve(design[:, kept]), kept[len(kept) - len(fit.names) :]
    if model is None:
        assert "Separation" in repr(fit)
        return
    check_span(reference, design[:, kept])
    assert fit.converged
    assert_array_equal(np.isin(fit.names, fit.aliased), ~own)
    assert fit.df_resid == fit.n - kept.sum()
    if len(design) < kept.sum() + 4:
        return
    assert_allclose(fit.deviance, float(model.deviance), 1e-8)
    check_estimates(fit, reference, model, own)
    expected = (reference.y - model.residuals).astype(float)
    size = float((abs(design[:, kept]) @ abs(model.coef)).max())
    limit = 1e-9 * expected.std() + 1e-13 * size
    assert_allclose(fit.predict(reference.rows), expected, 1e-9, limit)


def compare(panel, blocks_of):
    if panel.block_rows:
        blocks_of(panel.block_rows)
    data, model = panel.data, fastreg.glm if panel.family else fastreg.ols
    groups = [rows for _, rows in data.groupby("s")] if "by" in panel.options else [data]
    references = [Reference(panel, rows, target) for rows in groups for target in panel.targets]
    if not any(len(reference.rows) for reference in references):
        with pytest.raises(DataError, match="no usable rows"):
            model(panel.formula, data, **panel.options)
        return
    result = model(panel.formula, data, **panel.options)
    fits = [fit for _, fit in result.items()] if references[1:] else [result]
    for fit, reference in zip(fits, references, strict=True):
        check(fit, reference)


@pytest.mark.parametrize("seed", sorted({*range(DRAWS), *RARE}))
def test_panels_on_the_cpu(blocks_of, seed):
    compare(draw(seed), blocks_of)


@pytest.mark.parametrize("seed", range(10**6, 10**6 + DRAWS // 10))
def test_panels_on_cuda(cupy, blocks_of, seed):
    compare(draw(seed), blocks_of)
