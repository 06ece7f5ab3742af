"""exp and log1p as straight-line code. Calls to the C library's would keep a loop scalar."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastlogreg.kernels.jit import Array, inline, summing

_LOG2_E = 1 / math.log(2)
_LN2 = math.log(2)
_LN2_HIGH = math.ldexp(round(math.ldexp(_LN2, 32)), -32)  # short, so that k * it is exact
_LN2_LOW = -4.2009150726810846e-11  # ln 2 less the above
_ROUNDER = 1.5 * 2.0**52  # adding it leaves a rounded integer in the low bits
_UNDERFLOW = -708.0  # below this exp is subnormal, and is taken as 0
_SQRT2 = math.sqrt(2)
_EXP = tuple(1 / math.factorial(k) for k in range(14))  # to half an ulp on |r| <= ln(2) / 2
_ATANH = tuple(2 / (2 * k + 1) for k in range(10))  # likewise on |u| <= 0.172


def _reinterpret(source: Any, target: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return intrinsic(lambda typing_context, value: (target(source), build))


_bits = _reinterpret(types.float64, types.int64)
_from_bits = _reinterpret(types.int64, types.float64)


@inline
def exp_nonpositive(x: float) -> float:
    """exp(x) for x <= 0. NaN stays NaN."""
    shifted = x * _LOG2_E + _ROUNDER
    k = shifted - _ROUNDER
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    c, r2 = _EXP, r * r  # even and odd terms apart: two short chains run side by side
    even = c[2] + r2 * (c[4] + r2 * (c[6] + r2 * (c[8] + r2 * (c[10] + r2 * c[12]))))
    odd = c[3] + r2 * (c[5] + r2 * (c[7] + r2 * (c[9] + r2 * (c[11] + r2 * c[13]))))
    value = (1.0 + (r + r2 * (even + r * odd))) * _from_bits((_bits(shifted) + 1023) << 52)
    return 0.0 if x < _UNDERFLOW else value


@inline
def log1p_nonnegative(x: float) -> float:
    """log(1 + x) for finite x >= 0, as k ln 2 + 2 atanh(u)."""
    exponent_bits = _bits((1.0 + x) * _SQRT2) & (2047 << 52)
    power = _from_bits(exponent_bits)
    k = _from_bits(_bits(_ROUNDER) + (exponent_bits >> 52)) - (_ROUNDER + 1023)
    u = (x - (power - 1.0)) / (x + (power + 1.0))
    c, u2 = _ATANH, u * u
    u4 = u2 * u2
    even = c[2] + u4 * (c[4] + u4 * (c[6] + u4 * c[8]))
    odd = c[1] + u4 * (c[3] + u4 * (c[5] + u4 * (c[7] + u4 * c[9])))
    return k * _LN2 + u * (c[0] + u2 * (odd + u2 * even))


@inline
def logistic(z: float) -> float:
    """1 / (1 + exp(-z))."""
    small = exp_nonpositive(-abs(z))
    return (1.0 if z >= 0 else small) / (1.0 + small)


@inline
def softplus(z: float) -> float:
    """log(1 + exp(z)). Beside `logistic(z)`, the compiler shares the exponential."""
    return (z if z > 0 else 0.0) + log1p_nonnegative(exp_nonpositive(-abs(z)))


@summing
def row_sum(table: Array, row: int, size: int) -> float:
    """The sum of table[row, :size]."""
    total = 0.0
    for i in range(np.uintp(size)):
        total += table[row, i]
    return total
