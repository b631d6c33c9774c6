"""Reading columns of every type and layout."""

import numpy as np
import pytest
from arithmetic import LAYOUTS, NANOSECONDS_A_DAY, draw, laid_out, shifted

from fastreg.columns import Block, Numbers
from fastreg_kernels.layout import STORED_TYPES


class TestWiden:
    @pytest.mark.parametrize("layout", LAYOUTS)
    @pytest.mark.parametrize("kind", [*STORED_TYPES, "?"])
    def test_every_type_in_every_layout(self, on, rng, kind, layout):
        values, origin = draw(rng, (37, 11), kind), np.arange(12.0)
        found = on.to_host(on.widen(laid_out(on, values, layout), 37, on.to_device(origin)))
        np.testing.assert_allclose(found, shifted(values, origin).astype(float).T, rtol=3e-16)

    @pytest.mark.parametrize("shape", [(0, 2), (1, 1), (31, 31), (32, 32), (65, 70)])
    def test_ragged_sizes(self, on, rng, shape):
        values, zeros = draw(rng, shape), on.xp.zeros(shape[1] + 1)
        found = on.to_host(on.widen(laid_out(on, values, "row-major"), shape[0], zeros))
        np.testing.assert_array_equal(found, np.vstack([np.ones(shape[0]), values.T]))

    @pytest.mark.parametrize(("kind", "base"), [("i8", 2**62), ("i8", -(2**62)), ("u8", 2**63)])
    def test_long_integers_lose_their_origin_before_they_are_rounded(self, on, kind, base):
        column = Numbers(on.to_device(np.array([base + k for k in range(-9, 9)], kind)))
        found = on.widen([column], 18, on.to_device(np.array([1.0, base])))
        assert on.to_host(found)[1].tolist() == list(range(-9, 9))

    def test_times_count_in_days(self, on):
        ticks, origin = 19_000 * NANOSECONDS_A_DAY + np.arange(20) * 7, np.array([1.0, 19_000.0])
        column = Numbers(on.to_device(ticks), None, NANOSECONDS_A_DAY)
        found = on.to_host(on.widen([column], 20, on.to_device(origin)))[1]
        np.testing.assert_allclose(found, np.arange(20) * 7 / NANOSECONDS_A_DAY, rtol=3e-16)


def test_loading_keeps_each_columns_type_and_gaps(on, rng):
    matrix = draw(rng, (50, 6), "f4")
    stored = {kind: draw(rng, 50, kind) for kind in (*STORED_TYPES, "?")}
    stored.update(c=matrix, f=np.asfortranarray(matrix), part=matrix[::-1, 1::2], one=matrix[:, 2])
    masked = np.ma.masked_greater(draw(rng, 50), 3)
    with on.loaded(Block(50, {**stored, "masked": masked}, 0, str)) as block:
        for name, values in stored.items():
            np.testing.assert_array_equal(
                on.to_host(block.columns[name].values), values, strict=True
            )
        np.testing.assert_array_equal(on.to_host(block.columns["masked"].missing), masked.mask)
