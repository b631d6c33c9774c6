"""Merging, multiplying and factoring."""

import numpy as np
import pytest
from arithmetic import EXACT, as_parts, assert_sums, draw, exactly, packed_pairs, products, shifted


class TestAlgebra:
    @pytest.mark.parametrize(("terms", "targets"), [(1, 1), (4, 0), (9, 3), (20, 1)])
    @pytest.mark.parametrize("moves", [False, True])
    def test_merging_gives_the_sums_of_all_the_rows(self, on, rng, terms, targets, moves):
        width, index = terms + targets, np.array([2, 0])
        pairs, values = packed_pairs(width, terms), draw(rng, (5, 6, width - 1))
        origins = np.column_stack([np.ones(5), values[:, 0] * moves])
        grams = [
            as_parts(products(shifted(*one), pairs)[0]) for one in zip(values, origins, strict=True)
        ]
        total, part = on.to_device(np.array(grams[:3])), on.to_device(np.array(grams[3:]))
        given = (on.to_device(origins[:3]), on.to_device(origins[3:]), terms)
        on.merge(total, part, on.to_device(index), given if moves else None)
        for key, blocks in enumerate([[0, 4], [1], [2, 3]]):
            expected = products(shifted(np.vstack(values[blocks]), origins[key]), pairs)
            assert_sums(on.to_host(total[key]), *expected, EXACT)

    @pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (3, 2, 9, 17), (2, 19, 3, 8), (0, 2, 2, 2)])
    def test_multiply_add(self, on, rng, sizes):
        batch, rows, inner, columns = sizes
        shapes = [(batch, rows, columns), (batch, rows, inner), (batch, columns, inner)]
        total, left, right = (exactly(draw(rng, shape)) / 3 for shape in shapes)
        given = [on.to_device(as_parts(a).swapaxes(0, 1).copy()) for a in (total, left, right)]
        on.multiply_add(given[0], given[1], given[2].swapaxes(2, 3))
        expected = total + left @ right.swapaxes(1, 2)
        assert_sums(on.to_host(given[0]).swapaxes(0, 1), expected, inner + 1.0, 1e-29)

    def test_inverse_root_reads_only_the_lower_triangle(self, on, rng):
        x = draw(rng, (40, 9))
        root = on.to_host(on.inverse_root(on.to_device(np.tril(x.T @ x))))
        np.testing.assert_allclose(root, np.linalg.inv(np.linalg.cholesky(x.T @ x)), atol=1e-13)

    def test_inverse_root_reports_a_matrix_that_is_not_positive_definite(self, on):
        assert on.inverse_root(on.to_device(np.array([[1.0, 0], [2, 1]]))) is None
