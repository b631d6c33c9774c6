"""Each operation of a row program, on a vector. Running these functions emits their instructions.

A lane's result never depends on the other lanes. exp, log and log1p are good to an ulp.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from .simd import INDEX, LANES

# Two vectors at a time, since one function's long chain would leave the units idle.
SPAN = 2 * LANES
FLOATS, _WORDS = ir.VectorType(ir.DoubleType(), SPAN), ir.VectorType(INDEX, SPAN)
# The high part ends in zeros, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_MANTISSA_BITS, _BIAS = 52, 1023
# Adding this leaves a number's nearest integer in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS
_FACTORIALS = 256


Operator = Callable[["Lanes", Any], "Lanes"]


def _binary(on_floats: str, on_integers: str) -> Operator:
    def emit(left: "Lanes", right: Any) -> "Lanes":
        instruction = getattr(left.builder, on_floats if left.value.type == FLOATS else on_integers)
        return Lanes(left.builder, instruction(left.value, left._like(right)))

    return emit


def _comparison(relation: str) -> Operator:
    return lambda a, b: Lanes(a.builder, a.builder.fcmp_ordered(relation, a.value, a._like(b)))


class Lanes:
    """Floats, their bits as integers, or conditions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _like(self, other: Any) -> Any:
        return other.value if isinstance(other, Lanes) else self.value.type([other] * SPAN)

    __add__, __sub__ = _binary("fadd", "add"), _binary("fsub", "sub")
    __mul__, __truediv__ = _binary("fmul", "mul"), _binary("fdiv", "udiv")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "lshr")
    __and__, __or__ = _binary("", "and_"), _binary("", "or_")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__, equals = _comparison(">"), _comparison(">="), _comparison("==")

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs")

    def constant(self, value: float) -> "Lanes":
        return Lanes(self.builder, FLOATS([value] * SPAN))

    def reinterpreted(self) -> "Lanes":
        """The bits of floats, or the floats of bits."""
        kind = _WORDS if self.value.type == FLOATS else FLOATS
        return Lanes(self.builder, self.builder.bitcast(self.value, kind))

    def choose(self, if_true: Any, if_false: Any) -> "Lanes":
        choices = map(self.constant(0.0)._like, (if_true, if_false))
        return Lanes(self.builder, self.builder.select(self.value, *choices))

    def choose_or_compute(self, if_true: "Lanes", compute: Callable[[], "Lanes"]) -> "Lanes":
        """As `choose`, but the other choice is computed only if some lane needs it."""
        builder, mask = self.builder, ir.IntType(SPAN)
        result = cgutils.alloca_once_value(builder, if_true.value)
        is_needed = builder.icmp_signed("!=", builder.bitcast(self.value, mask), mask(-1))
        with builder.if_then(is_needed, likely=False):
            builder.store(self.choose(if_true, compute()).value, result)
        return Lanes(builder, builder.load(result))

    def intrinsic(self, name: str, *others: Any) -> "Lanes":
        kinds = ir.FunctionType(FLOATS, [FLOATS] * (1 + len(others)))
        function = self.builder.module.declare_intrinsic(f"llvm.{name}.v{SPAN}f64", (), kinds)
        operands = [self.value, *map(self._like, others)]
        return Lanes(self.builder, self.builder.call(function, operands))

    def by_lane(self, function: Callable[..., Any], *others: "Lanes") -> "Lanes":
        builder, result = self.builder, FLOATS(None)
        for lane in map(INDEX, range(SPAN)):
            scalars = [builder.extract_element(each.value, lane) for each in (self, *others)]
            result = builder.insert_element(result, function(*scalars), lane)
        return Lanes(builder, result)

    def library(self, name: str, *others: "Lanes") -> "Lanes":
        """C's function of this name."""
        signature = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * (1 + len(others)))
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.by_lane(lambda *scalars: self.builder.call(function, scalars), *others)


def _fma(a: Lanes, b: Any, c: Any) -> Lanes:
    return a.intrinsic("fma", b, c)


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Lowest power first. Estrin's scheme has a far shorter chain of waits than Horner's."""
    terms = [x.constant(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[1::2], terms[::2], strict=False)
        terms = [_fma(odd, x, even) for odd, even in pairs] + terms[len(terms) & -2 :]
        x = x * x
    return terms[0]


def _power_of_two(rounded: Lanes) -> Lanes:
    """2^k, given k + _ROUNDER."""
    return ((rounded.reinterpreted() + _BIAS) << _MANTISSA_BITS).reinterpreted()


def _exp(x: Lanes, low: Lanes | None = None) -> Lanes:
    """exp(x + low) = 2^k exp(r), for |r| up to log(2) / 2."""

    def reduced(x: Lanes) -> tuple[Lanes, Lanes]:
        rounded = _fma(x, 1 / math.log(2), _ROUNDER)
        k = rounded - _ROUNDER
        r, rest = _fma(k, -_LN2_HIGH, x), k * -_LN2_LOW
        r = r + (rest if low is None else rest + low)
        series = _polynomial(r, [1 / math.factorial(n) for n in range(2, 14)])
        return _fma(r * r, series, r) + 1.0, rounded

    def extreme() -> Lanes:
        """In two factors, 2^k is in range, and a subnormal result is rounded once."""
        mantissa, rounded = reduced((x < -746.0).choose(-746.0, (x > 710.0).choose(710.0, x)))
        half = (x < 0.0).choose(-512.0, 512.0)
        return mantissa * _power_of_two(rounded - half) * _power_of_two(half + _ROUNDER)

    mantissa, rounded = reduced(x)
    return (abs(x) < 708.0).choose_or_compute(mantissa * _power_of_two(rounded), extreme)


def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """k and f, where a normal x = 2^k (1 + f), and 1 + f is within a factor of √2 of 1."""
    root, one = np.array([math.sqrt(0.5), 1.0]).view(np.int64).tolist()
    bits = x.reinterpreted() + (one - root)
    biased = ((bits >> _MANTISSA_BITS) | x.constant(_ROUNDER).reinterpreted()).reinterpreted()
    mantissa = ((bits & ((1 << _MANTISSA_BITS) - 1)) + root).reinterpreted()
    return biased - (_ROUNDER + _BIAS), mantissa - 1.0


def _log_of_parts(k: Lanes, f: Lanes, extra: Lanes | None = None) -> Lanes:
    """log(1 + f) = 2 atanh(s) for s = f / (2 + f), arranged so that s's rounding counts little."""
    s, half_square = f / (f + 2.0), f * f * 0.5
    series = _polynomial(s * s, [2 / n for n in range(3, 23, 2)])
    low = k * _LN2_LOW if extra is None else _fma(k, _LN2_LOW, extra)
    small = _fma(s, _fma(s * s, series, half_square), low) - half_square
    return _fma(k, _LN2_HIGH, small + f)


def _is_normal(x: Lanes) -> Lanes:
    return (x >= 2.0**-1022) & (x < math.inf)


def _log_beyond_range(x: Lanes) -> Lanes:
    return x.equals(0.0).choose(-math.inf, (x < 0.0).choose(math.nan, x))


def _log(x: Lanes) -> Lanes:
    is_subnormal = x < 2.0**-1022
    k, f = _split(x * is_subnormal.choose(2.0**54, 1.0))
    found = _log_of_parts(k - is_subnormal.choose(54.0, 0.0), f)
    return ((x > 0.0) & (x < math.inf)).choose(found, _log_beyond_range(x))


def _log1p(x: Lanes) -> Lanes:
    total = x + 1.0
    found = _log_of_parts(*_split(total), (x - (total - 1.0)) / total).intrinsic("copysign", x)
    return _is_normal(total).choose_or_compute(found, lambda: _log_beyond_range(total))


def _power(x: Lanes, y: Lanes) -> Lanes:
    """exp(y log x), with the logarithm good to 2e-18: enough for an ulp while y is small."""
    k, f = _split(x)
    divisor = f + 2.0
    s = f / divisor
    s_low = (_fma(-s, divisor, f) - s * (f - (divisor - 2.0))) / divisor
    square = s * s
    tail = s * square * _polynomial(square, [2 / n for n in range(3, 27, 2)])
    whole = k * _LN2_HIGH
    head = _fma(s, 2.0, whole)
    rest = _fma(s, 2.0, whole - head) + _fma(k, _LN2_LOW, s_low * _fma(square, 2.0, 2.0)) + tail
    high = head + rest
    product = y * high
    low = _fma(y, rest - (high - head), _fma(y, high, -product))
    is_plain = _is_normal(x) & (abs(y) <= 32.0)
    return is_plain.choose_or_compute(_exp(product, low), lambda: x.library("pow", y))


def _mod(x: Lanes, y: Lanes) -> Lanes:
    """With the sign of the divisor."""
    rest = x.library("fmod", y)
    is_opposite = ((rest < 0.0) & (y > 0.0)) | ((rest > 0.0) & (y < 0.0))
    return is_opposite.choose(rest + y, rest).intrinsic("copysign", y)


def _erfcx(x: Lanes) -> Lanes:
    """exp(x²) erfc(x), or its asymptotic series where those would leave their range."""
    inverse = x.constant(1.0) / x
    terms = [math.prod(-(k + 0.5) for k in range(n)) / math.sqrt(math.pi) for n in range(8)]
    far = inverse * _polynomial(inverse * inverse, terms)
    near = (x < -27.0).choose(-27.0, x)
    square = near * near
    return (x > 25.0).choose(far, _exp(square, _fma(near, near, -square)) * near.library("erfc"))


def _gammaln(x: Lanes) -> Lanes:
    """Counts are looked up."""
    builder, values = x.builder, [math.log(math.factorial(n)) for n in range(_FACTORIALS)]
    listed = ir.ArrayType(ir.DoubleType(), _FACTORIALS)(values)
    table = cgutils.global_constant(builder, "log_factorials", listed)
    rounded = x + (_ROUNDER - 1)
    places = rounded.reinterpreted() & (_FACTORIALS - 1)
    found = places.by_lane(lambda place: builder.load(builder.gep(table, [INDEX(0), place])))
    is_listed = x.equals(rounded - (_ROUNDER - 1)) & (x >= 1.0) & (x <= float(_FACTORIALS))
    return is_listed.choose_or_compute(found, lambda: x.library("lgamma"))


def _from_library(name: str) -> Callable[[Lanes], Lanes]:
    return lambda x: x.library(name)


UNARY: dict[str, Callable[..., Lanes]] = {
    "negative": operator.neg,
    "abs": abs,
    "sign": lambda x: (x > 0.0).choose(1.0, (x < 0.0).choose(-1.0, abs(x))),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "exp": _exp,
    "log": _log,
    "log1p": _log1p,
    "erfcx": _erfcx,
    "gammaln": _gammaln,
    **{name: _from_library(name) for name in ("expm1", "log2", "log10", "cbrt")},
    **{name: _from_library(name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": _from_library(f"a{name}") for name in ("sin", "cos", "tan", "sinh")},
}
BINARY: dict[str, Callable[..., Lanes]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": _power,
    "mod": _mod,
    "copysign": lambda x, y: x.intrinsic("copysign", y),
    "less": lambda x, y: (x < y).choose(1.0, 0.0),
    "less_equal": lambda x, y: (x <= y).choose(1.0, 0.0),
    "equal": lambda x, y: x.equals(y).choose(1.0, 0.0),
    "maximum": lambda x, y: x.equals(x).choose((x > y).choose(x, y), x),
    "minimum": lambda x, y: x.equals(x).choose((x < y).choose(x, y), x),
}
TERNARY: dict[str, Callable[..., Lanes]] = {
    "where": lambda condition, x, y: condition.equals(0.0).choose(y, x),
}
