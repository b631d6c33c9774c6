"""The CUDA paths that only large data takes, with their limits lowered."""

import pytest
import test_grams
import test_predictors
import test_solve
from arithmetic import draw

on_cuda = pytest.mark.parametrize(
    "backend", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)


@on_cuda
def test_the_widest_grams_go_to_cublas(on, rng, monkeypatch):
    for name, limit in {"MEDIUM_COLUMNS": 0, "WIDE_ROWS": 24, "PANEL_COLUMNS": 16}.items():
        monkeypatch.setattr(f"fastreg.backends.cuda.grams._{name}", limit)
    for layout in ("separate", "row-major"):
        test_grams.check_gram(on, draw(rng, (50, 45)), False, layout, 20, rng.uniform(0.5, 2, 50))
    test_grams.TestGram().test_unusable_rows_are_flagged_and_left_out(on, rng, False, 44, True)


@on_cuda
def test_work_beyond_the_largest_launch_is_shared_out(on, rng, monkeypatch):
    limits = {"launching._MOST_BLOCKS": 2, "grams._NARROW_ROWS": 64, "grams._SLICES_FOR_A_WARP": 2}
    for name, limit in {**limits, "_MOST_CARRIES": 10, "_MOST_SOLVERS": 8}.items():
        monkeypatch.setattr(f"fastreg.backends.cuda.{name}", limit)
    for shape, exact in [((700, 2), False), ((700, 2), True), ((550, 40), False)]:
        test_grams.check_gram(on, draw(rng, shape), exact, weights=rng.uniform(0.5, 2, shape[0]))
    test_grams.TestKeysAndOrigins().test_runs_of_every_length(on, rng, True, [3, 1100], False)
    test_solve.test_every_field(on, rng, 19, 2, 1)
    test_predictors.TestErrorSums().test_every_type_and_size(on, rng, "f8", 4100)
