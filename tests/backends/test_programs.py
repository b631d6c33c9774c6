"""Row programs, against NumPy and SciPy, decimal arithmetic, and exact sums."""

from decimal import Decimal, localcontext
from itertools import product

import numpy as np
import pytest
from arithmetic import EXACT, LAYOUTS, assert_sums, draw, exactly, laid_out, products, shifted
from scipy import special

from fastreg import backends
from fastreg.backends import CellSums, Grams, Operands, Workload
from fastreg.backends.packing import packing
from fastreg.backends.program import ETA, Program, apply, exp, input_, log1p, parameter
from fastreg.columns import Numbers
from fastreg.formula.checking import FUNCTIONS
from fastreg_kernels.layout import MISSING, STORED_TYPES
from fastreg_kernels.operations import OPERATIONS

ROUNDED = 1e-14
BINARY = "add subtract multiply divide mod power less less_equal equal maximum minimum copysign"
UNARY = sorted({*FUNCTIONS.values(), "negative", "erfcx", "gammaln"})
EDGES = [0.0, 5e-324, 1e-310, 2.3e-308, 1e-200, 1e-17, 0.25, 0.5, 1, 1.5, 2, 3, 24.9, 25.1, 26.6]
EDGES += [33, 255, 256, 257, 707.9, 709.7, 709.8, 745.1, 745.2, 2.0**53, 1e200, 1.7e308, np.inf]
EDGES = np.array([*EDGES, *np.negative(EDGES), np.nan])
X, Y = input_(0), input_(1)

pytestmark = pytest.mark.sweep


def computed(on, outputs, *inputs):
    columns = [Numbers(on.to_device(values)) for values in inputs]
    status = on.xp.zeros(len(inputs[0]), np.uint8)
    return on.to_host(on.evaluate(Program(outputs), Operands((), columns, status)))


def function_named(name):
    return getattr(special if name in ("erfcx", "gammaln") else np, name)


def by_numpy(program, inputs, coef, eta):
    """`coef` has a row for each row."""
    values = []
    for op, args, value in program.steps:
        leaves = {"input": inputs, "parameter": coef.T}
        if op in leaves:
            values.append(leaves[op][int(value)].astype(float))
        elif op in ("eta", "constant"):
            values.append(eta if op == "eta" else np.full(len(coef), value))
        else:
            values.append(function_named(op)(*(values[arg] for arg in args)) * 1.0)
    return np.array([values[output] for output in program.outputs])


def test_every_operation_is_tested():
    assert set(OPERATIONS) == {*UNARY, *BINARY.split(), "where", "parameter"}


@pytest.mark.parametrize("name", [*UNARY, *BINARY.split(), "where"])
def test_an_operation_is_numpys_at_every_edge(on, rng, name):
    arity = 1 if name in UNARY else 3 if name == "where" else 2
    edges = np.array(list(product(EDGES[:: 7 if arity == 3 else 1], repeat=arity))).T
    inputs = np.hstack([edges, rng.normal(0, 4, (arity, 300)), rng.random((arity, 101))])
    if name == "gammaln":
        inputs = np.hstack([abs(inputs[:, ~(abs(inputs[0]) < 1e-307)]), [np.arange(300.0)]])
    (found,) = computed(on, [apply(name, *map(input_, range(arity)))], *inputs)
    with np.errstate(all="ignore"):
        expected = function_named(name)(*inputs) * 1.0
    # SciPy rounds the square in erfcx, and gammaln has roots.
    relative = {"erfcx": 1e-13, "gammaln": 4e-15}.get(name, 1e-15)
    np.testing.assert_allclose(found, expected, relative, 1e-15 if name == "gammaln" else 1e-323)


@pytest.mark.parametrize(
    ("name", "most_ulps"), [("exp", 1), ("log", 1), ("log1p", 1), ("power", 2)]
)
def test_the_common_functions_are_good_to_the_last_place(on, rng, name, most_ulps):
    spans = np.repeat([1e-9, 0.4, 3, 20 if name == "power" else 700], 400)
    x = spans * rng.uniform(-1, 1, len(spans))
    x = {"exp": x, "log1p": np.expm1(np.maximum(x, -30))}.get(name, np.exp(x))
    y = rng.uniform(-33, 33, len(x))
    rules = {"exp": lambda a, b: a.exp(), "log": lambda a, b: a.ln()}
    rules |= {"log1p": lambda a, b: (a + 1).ln(), "power": pow}
    (found,) = computed(on, [apply(name, X, Y) if name == "power" else apply(name, X)], x, y)
    with localcontext(prec=40):
        rows = zip(*(map(Decimal, values) for values in (x, y, found)), strict=True)
        errors = np.array([float(abs(rules[name](a, b) - mine)) for a, b, mine in rows])
    # CUDA's library counts its errors from the correctly rounded result.
    assert (errors / np.spacing(abs(found))).max() <= most_ulps + 0.5 * (on.name == "cuda")


def test_nothing_is_contracted_or_reordered(on, rng):
    x, y = draw(rng, (2, 100))
    outputs = [X * Y - Y * Y, (X + 1e16) - 1e16, X / Y * Y, X, 2.5, X, 1.0, apply("power", X, 2)]
    expected = [x * y - y * y, (x + 1e16) - 1e16, x / y * y, x, x * 0 + 2.5, x, x**0, x * x]
    np.testing.assert_array_equal(computed(on, outputs, x, y), expected)


@pytest.mark.parametrize("seed", range(6))
def test_registers_are_reused_only_when_spent(on, seed):
    rng = np.random.default_rng(seed)
    parts, inputs = [X, Y, X + 0.5], rng.normal(size=(2, 37))
    for _ in range(20 * seed**2 + 5):
        name = rng.choice(["add", "subtract", "maximum", "copysign", "where"])
        parts.append(apply(name, *rng.choice(parts, 3 if name == "where" else 2)))
    outputs = [*rng.choice(parts, 1 + 10 * seed), parts[-1]]
    expected = by_numpy(Program(outputs), inputs, np.zeros((37, 0)), None)
    np.testing.assert_array_equal(computed(on, outputs, *inputs), expected)
    totals, status = on.xp.zeros((1, 2, len(outputs))), on.xp.zeros(37, np.uint8)
    operands = Operands((), [Numbers(on.to_device(inputs.T.copy()))], status)
    on.add_totals(Program(outputs), operands, totals)
    sums, scale = exactly(expected).sum(axis=1), abs(expected).sum(axis=1)
    assert_sums(on.to_host(totals)[0], sums, scale, ROUNDED)


def test_a_long_chain_needs_few_registers():
    chain = X
    for _ in range(50):
        chain = exp(-chain) * chain
    assert Program([chain]).code.registers <= 6


@pytest.mark.parametrize("kind", [*STORED_TYPES, "?"])
def test_inputs_of_every_type(on, rng, kind):
    x = draw(rng, 45, kind)
    np.testing.assert_array_equal(computed(on, [X], x)[0], x.astype(float))


def keys_for(rng, order, rows):
    if order == "one":
        return None
    if order == "mixed":
        return rng.integers(0, 7, rows)
    if order == "long":
        return np.sort(rng.choice(7, rows, p=[0.05, 0.6, 0, 0.05, 0.25, 0, 0.05]))
    lengths = rng.choice([1, 3, 31, 32, 33, 50, 64], rows)
    return np.repeat(np.arange(rows) % (rows // 16 if order == "runs" else 7), lengths)[:rows]


class Problem:
    """A logistic model with a parameter besides its coefficients; or, with no z, a curve."""

    def __init__(self, on, rng, width, order="one", rows=700, layout="row-major", kind="f8"):
        self.on, keys = on, keys_for(rng, order, rows)
        self.keys = np.zeros(rows, int) if keys is None else keys
        count, self.has_z = self.keys.max() + 1, width > 0
        self.z, self.inputs = draw(rng, (rows, max(width - 1, 0)), kind), rng.random((2, rows))
        self.coef = rng.normal(size=(count, width + 2)) / (self.z.max(initial=0) + width + 1.0)
        self.origin = np.zeros((count, max(width, 1) + (1 if width else 3)))
        self.origin[:, 0], self.origin[:, 1:width] = 1.0, self.z[:count]
        self.status = np.where(rng.random(rows) < 0.1, MISSING, 0).astype(np.uint8)
        self.active = np.arange(count) % 4 != 3
        if width:
            mean, scale = 1 / (1 + exp(-ETA)), parameter(width + 1)
            self.outputs = [log1p(exp(ETA)) - Y * ETA, X * scale, X * mean + 0.1, Y - mean]
        else:
            decay = exp(-parameter(1) * X)
            self.outputs = [Y * Y, 1.0, Y + 0.1, 1.0, decay, Y - parameter(0) - decay]
        self.layout, self.is_keyed = layout, keys is not None
        self.packing = packing(self.origin.shape[1] - 1, 1)

    def operands(self):
        """Rows not in use hold what would spoil any sum, and keys that index nothing."""
        on, is_unused = self.on, self.status != 0
        z, inputs = self.z.copy(), np.where(is_unused, np.inf, self.inputs)
        z[is_unused] = np.nan if z.dtype.kind == "f" else 0
        keys = np.where(is_unused, np.arange(len(z)) % 2 * 10**9 - 1, self.keys)
        arrays = [self.status, keys, self.coef, self.origin, self.active]
        status, keys, coef, origin, active = map(on.to_device, arrays)
        columns = laid_out(on, z, self.layout) if z.size else []
        rows = (columns, laid_out(on, inputs.T), status, keys if self.is_keyed else None)
        return Operands(*rows, coef, origin if self.has_z else None, active)

    @property
    def used(self):
        return (self.status == 0) & self.active[self.keys]

    def values(self):
        coef, width = self.coef[self.keys], self.z.shape[1] + 1
        z = (exactly(self.z) - exactly(self.origin[self.keys, 1:width])).astype(float)
        eta = coef[:, 0] + (z * coef[:, 1:width]).sum(axis=1)
        return by_numpy(Program(self.outputs), self.inputs, coef, eta)

    def linearised(self, exact=False, tables=(), times=1):
        xp, keys, operands = self.on.xp, len(self.coef), self.operands()
        squares = None if exact else xp.zeros(self.origin.shape)
        packed, totals = xp.zeros((keys, 2, self.packing.length)), xp.zeros((keys, 2, 2))
        grams = Grams(self.packing, packed, self.on.to_device(self.origin.copy()), squares)
        for _ in range(times):
            self.on.linearise(Program(self.outputs), operands, totals, grams, tables)
        np.testing.assert_array_equal(self.on.to_host(operands.status), self.status)
        np.testing.assert_array_equal(self.on.to_host(grams.origin), self.origin)
        return [None if a is None else self.on.to_host(a) for a in (totals, packed, squares)]

    def check_totals(self, totals, values, times=1):
        for key, found in enumerate(totals):
            mine = values[: totals.shape[2], self.used & (self.keys == key)]
            assert_sums(found / times, exactly(mine).sum(axis=1), abs(mine).sum(axis=1), ROUNDED)

    def check(self, exact=False):
        values = self.on.to_host(self.on.evaluate(Program(self.outputs), self.operands()))
        expected = self.values()[:, self.used]
        np.testing.assert_allclose(values[:, self.used], expected, 1e-13, 1e-14)
        totals, packed, squares = self.linearised(exact, times=2)
        self.check_totals(totals, values, 2)
        pairs = self.packing.pairs[: self.packing.diagonal[-1] + 1]
        for key, origin in enumerate(self.origin):
            rows = self.used & (self.keys == key)
            columns = np.hstack([exactly(self.z[rows]), values[3:, rows].T])
            sums = products(shifted(columns, origin), pairs, values[2, rows])
            assert_sums(packed[key, :, : len(pairs)] / 2, *sums, EXACT if exact else ROUNDED)
        if not exact and not self.is_keyed:
            np.testing.assert_allclose(squares, packed[:, 0, self.packing.diagonal], 1e-14)


@pytest.mark.parametrize("order", ["one", "runs", "returning", "long", "mixed"])
@pytest.mark.parametrize("width", [0, 1, 4, 11])
@pytest.mark.parametrize("exact", [False, True])
def test_a_step_with_keys_in_any_order(on, rng, width, order, exact):
    Problem(on, rng, width, order).check(exact)


@pytest.mark.parametrize("width", [7, 8, 16, 23, 33, 39, 40, 70])
def test_a_step_at_each_width(on, rng, width):
    Problem(on, rng, width, rows=150).check()


@pytest.mark.parametrize("rows", [1, 2, 5, 31, 32, 33, 129, 257, 9000])
def test_ragged_rows(on, rng, rows):
    problem = Problem(on, rng, 3, rows=rows)
    problem.status[-1] = 0
    problem.check()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["f8", "f4", "i2"])
def test_every_layout(on, rng, layout, kind):
    Problem(on, rng, 10, rows=77, layout=layout, kind=kind).check()


@pytest.mark.parametrize("order", ["one", "runs", "mixed"])
def test_long_integers_are_shifted_before_they_are_rounded(on, rng, order):
    problem = Problem(on, rng, 3, order, rows=200)
    problem.z = rng.integers(0, 9, problem.z.shape) + 2**60
    problem.origin[:, 1:3] = 2.0**60
    problem.check()


@pytest.mark.parametrize("order", ["one", "runs", "long", "mixed"])
@pytest.mark.parametrize("width", [0, 5, 50])
def test_totals(on, rng, width, order):
    problem = Problem(on, rng, width, order)
    totals = on.xp.zeros((len(problem.coef), 2, len(problem.outputs)))
    on.add_totals(Program(problem.outputs), problem.operands(), totals)
    problem.check_totals(on.to_host(totals), problem.values())


@pytest.mark.parametrize(
    ("width", "order", "kind"),
    [
        (0, "runs", "f8"),
        (1, "one", "f8"),
        (11, "mixed", "i2"),
        (33, "one", "f8"),
        (45, "long", "f4"),
    ],
)
def test_a_program_that_is_compiled_for_much_data(cupy, rng, monkeypatch, width, order, kind):
    monkeypatch.setattr("fastreg.backends.cuda.programs._VALUES_TO_UNROLL", 0)
    on = backends.choose("cuda", Workload(1, 1), 1)[0]
    with on.active():
        Problem(on, rng, width, order, rows=300, kind=kind).check()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("width", "kind"), [(2, "f8"), (7, "i2"), (11, "f4"), (22, "f8")])
def test_a_gradient(on, rng, layout, width, kind):
    problem = Problem(on, rng, width, rows=603, layout=layout, kind=kind)
    operands = problem.operands()._replace(columns=laid_out(on, problem.z, layout))
    found = on.to_host(on.gradient(Program(problem.outputs[3:]), operands))
    scores, z = problem.values()[3] * problem.used, problem.z - problem.origin[:, 1:width]
    np.testing.assert_allclose(found, [scores.sum(), *scores @ z], 0, 1e-11 * abs(z).max())


def test_a_gradient_by_a_time(on, rng):
    ticks, status = rng.integers(0, 10**6, 50), on.xp.zeros(50, np.uint8)
    coef, origin = on.to_device(np.array([[[0.5, 0.1]], [[1.0, 4.0]]]))
    operands = Operands(
        [Numbers(on.to_device(ticks), None, 86_400)], (), status, None, coef, origin
    )
    days = ticks / 86_400 - 4
    expected = (0.5 + 0.1 * days) @ np.column_stack([days**0, days])
    np.testing.assert_allclose(on.to_host(on.gradient(Program([ETA]), operands)), expected, 1e-12)


def test_totals_are_double_double_across_calls(on):
    totals, status = on.xp.zeros((1, 2, 1)), on.xp.zeros(300, np.uint8)
    for value in (2.0**70, 1.0):
        operands = Operands((), [Numbers(on.xp.full(300, value))], status)
        on.add_totals(Program([X]), operands, totals)
    assert_sums(on.to_host(totals)[0], 300 * (2**70 + 1), 1.0, EXACT)


@pytest.mark.parametrize("order", ["one", "runs", "mixed"])
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("output", "fault"), list(product(range(4), [np.nan, np.inf])))
def test_a_fault_in_any_output_shows_in_its_key_alone(on, rng, order, exact, output, fault):
    problem = Problem(on, rng, 3, order, rows=200)
    row = np.flatnonzero(problem.used)[40]
    is_row = apply("equal", X, problem.inputs[0, row])
    problem.outputs[output] = apply("where", is_row, fault, problem.outputs[output])
    totals, packed, _ = problem.linearised(exact)
    is_finite = np.isfinite(totals).all(axis=(1, 2)) & np.isfinite(packed).all(axis=(1, 2))
    assert np.flatnonzero(~is_finite).tolist() == [problem.keys[row]]


def test_tables_take_the_weights_and_columns_of_the_gram(on, rng):
    problem, cells = Problem(on, rng, 3, "runs"), rng.integers(0, 4, 700)
    pairs, sums = np.array([(0, 0), (0, 2), (0, 3)]), on.xp.zeros((4, 2, 3))
    problem.linearised(tables=[CellSums(on.to_device(cells), pairs, sums)])
    weights, response = problem.values()[2:] * problem.used
    columns = (1.0, problem.z[:, 1], response)
    expected = np.array([np.bincount(cells, weights * column) for column in columns]).T
    np.testing.assert_allclose(on.to_host(sums).sum(axis=1), expected, 1e-12)


@pytest.mark.parametrize("order", ["one", "runs"])
@pytest.mark.parametrize("why", ["status", "active"])
def test_no_row_is_wanted(on, rng, order, why):
    problem = Problem(on, rng, 3, order)
    getattr(problem, why)[:] = why == "status"
    assert not any(sums.any() for sums in problem.linearised())
