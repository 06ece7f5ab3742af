"""Arithmetic that vectorises: exp and log1p, which the C library keeps scalar, and plain sums."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastlogreg.kernels.jit import Array, inline, inner, summing

_LOG2_E = 1 / math.log(2)
_LN2 = math.log(2)
_LN2_HIGH = math.ldexp(round(math.ldexp(_LN2, 32)), -32)  # short, so that k * it is exact
_LN2_LOW = -4.2009150726810846e-11  # ln 2 less the above
_ROUNDER = 1.5 * 2.0**52  # adding it leaves a rounded integer in the low bits
_UNDERFLOW = -708.0  # below this exp is subnormal, and is taken as 0
_SQRT2 = math.sqrt(2)
# Chebyshev fits, good to a tenth of an ulp: (exp(r) - 1 - r) / r**2 on |r| <= ln(2) / 2,
_EXP = (
    0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330006,
    0.0013888888917212188, 0.00019841269863250495, 2.4801521298328772e-05, 2.755726821061043e-06,
    2.762008731597295e-07, 2.5100489180890874e-08,
)  # fmt: skip
# and (2 atanh(u) / u - 2) / u**2, in powers of u**2, on |u| <= 1 / 3.
_ATANH = (
    0.6666666666666666, 0.40000000000014585, 0.2857142856710876, 0.22222222717427897,
    0.18181789436131165, 0.15385570065006127, 0.1331414420887579, 0.12001072817003329,
    0.08800738448272605, 0.16164045692271134,
)  # fmt: skip


def _reinterpret(source: Any, target: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return intrinsic(lambda typing_context, value: (target(source), build))


_bits = _reinterpret(types.float64, types.int64)
_from_bits = _reinterpret(types.int64, types.float64)


@intrinsic
def widen(typing_context: Any, stored: Any) -> Any:
    """A stored value as float64. Numba has no float16, so those are stored as their bits."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if stored != types.uint16:
            return context.cast(builder, arguments[0], stored, types.float64)
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.DoubleType())

    return types.float64(stored), build


@intrinsic
def fused(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(*[types.float64] * 3), build


@inline
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """Of ten terms, in pairs, so that few multiplications wait on each other."""
    x2 = x * x
    x4 = x2 * x2
    low, middle = c[0] + x * c[1] + x2 * (c[2] + x * c[3]), c[4] + x * c[5] + x2 * (c[6] + x * c[7])
    return low + x4 * (middle + x4 * (c[8] + x * c[9]))


@inline
def twice_atanh(u: float) -> float:
    """log((1 + u) / (1 - u)) for |u| <= 1 / 3."""
    return u * (2.0 + u * u * _polynomial(_ATANH, u * u))


@inline
def exp_nonpositive(x: float) -> float:
    """exp(x) for x <= 0. NaN stays NaN."""
    shifted = x * _LOG2_E + _ROUNDER
    k = shifted - _ROUNDER
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    value = 1.0 + (r + r * r * _polynomial(_EXP, r))
    value *= _from_bits((_bits(shifted) + 1023) << 52)
    return 0.0 if x < _UNDERFLOW else value


@inline
def log1p_nonnegative(x: float) -> float:
    """log(1 + x) for finite x >= 0, as k ln 2 + 2 atanh(u)."""
    exponent_bits = _bits((1.0 + x) * _SQRT2) & (2047 << 52)
    power = _from_bits(exponent_bits)
    k = _from_bits(_bits(_ROUNDER) + (exponent_bits >> 52)) - (_ROUNDER + 1023)
    return k * _LN2 + twice_atanh((x - (power - 1.0)) / (x + (power + 1.0)))


@inline
def logistic(z: float) -> float:
    """1 / (1 + exp(-z))."""
    small = exp_nonpositive(-abs(z))
    return (1.0 if z >= 0 else small) / (1.0 + small)


@inline
def softplus_and_slope(z: float, small: float) -> tuple[float, float]:
    """log(1 + exp(z)) and logistic(z), given small = exp(-|z|), for one division."""
    inverse = 1.0 / ((1.0 + small) * (2.0 + small))
    softplus = (z if z > 0 else 0.0) + twice_atanh(small * (1.0 + small) * inverse)
    return softplus, (1.0 if z >= 0 else small) * (2.0 + small) * inverse


@summing
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(np.uintp(left.size)):
        total += left[i] * right[i]
    return total


@inner
def add_multiple(target: Array, amount: float, source: Array) -> None:
    for i in range(np.uintp(target.size)):
        target[i] += amount * source[i]


@summing
def row_sum(table: Array, row: int, size: int) -> float:
    """The sum of table[row, :size]."""
    total = 0.0
    for i in range(np.uintp(size)):
        total += table[row, i]
    return total
