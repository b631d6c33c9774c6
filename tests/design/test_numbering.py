"""Codes against a dict's, as integers move between a table in place and a hashed one."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from fastreg.backends import host
from fastreg.columns import Numbers
from fastreg.design.encoders import Encoder

LEAST, MOST = -(2**63), 2**63 - 1
DRAWS = {
    "rising": lambda rng, n: np.arange(n) // 3,
    "falling": lambda rng, n: -np.arange(n) // 3,
    "dense once many are seen": lambda rng, n: 10**9 + rng.integers(0, n // 2, n),
    "sparse": lambda rng, n: rng.integers(1, n // 2, n) * 1_000_003,
    "one far": lambda rng, n: np.where(np.arange(n) == n // 2, 10**15, np.arange(n) // 2 + 1),
    "at the bottom": lambda rng, n: LEAST + rng.integers(0, 900, n),
    "at the top": lambda rng, n: MOST - rng.integers(0, 900, n),
    "top, then bottom": lambda rng, n: (
        np.where(np.arange(n) < n // 2, MOST - 9, LEAST) + rng.integers(0, 10, n)
    ),
}


@pytest.mark.parametrize("rows, block, threads", [(3000, 170, 1), (210_000, 70_000, 2)])
@pytest.mark.parametrize("draw", DRAWS)
def test_integers_are_numbered_as_they_first_appear(draw, rows, block, threads):
    rng = np.random.default_rng(0)
    values, wanted = DRAWS[draw](rng, rows), rng.random(rows) < 0.9
    missing = rng.random(rows) < 0.01
    encoder, expected = Encoder(pa.int64(), keep_null=True), {}

    def encoded(part, grow):
        column = Numbers(values[part], missing[part])
        return encoder.encode(column, pa.int64(), wanted[part], host(threads), grow)

    for number, first in enumerate(range(0, rows, block)):
        part = slice(first, first + block)
        used = wanted[part] & ~missing[part]
        listed = values[part][used].tolist()
        assert encoded(part, False)[used].tolist() == [expected.get(v, -1) for v in listed]
        codes = encoded(part, True)
        assert codes[used].tolist() == [expected.setdefault(v, len(expected)) for v in listed]
        if (gaps := wanted[part] & missing[part]).any():
            assert set(codes[gaps]) == {expected.setdefault(None, len(expected))}
        if number % 4 == 1:
            encoder = pickle.loads(pickle.dumps(encoder))
    assert encoder.values().to_pylist() == list(expected)
    probes = [0, LEAST, MOST, 10**15, -1]
    assert encoder.codes_of(pa.array(probes)).tolist() == [expected.get(v, -1) for v in probes]


def test_text_with_a_gap_is_found_after_pickling():
    words = ["a", None, "", "a long label, hashed", *map(str, range(100))]
    encoder = pickle.loads(pickle.dumps(Encoder.of(pa.array(words))))
    codes = encoder.codes_of(pa.array([*words[::-1], "new"]), grow=True)
    assert codes.tolist() == [*range(len(words))[::-1], len(words)]
