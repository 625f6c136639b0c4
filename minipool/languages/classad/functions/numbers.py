"""Rounding, powers, the time and random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable

from minipool.languages.classad import ambient
from minipool.languages.classad.functions.calls import builtin
from minipool.languages.classad.functions.conversions import as_real
from minipool.languages.classad.scope import EvalState
from minipool.languages.classad.values import ERROR, Value, truncate, wrap

_NEGLIGIBLE_STEP = 1e-8


def _rounding(to_whole: Callable[[float], int]) -> Callable[[Value], Value]:
    def function(value: Value) -> Value:
        if type(value) is int:
            return value
        real = as_real(value)
        if not isinstance(real, float):
            return ERROR
        return truncate(to_whole(real) if math.isfinite(real) else real)

    return function


builtin("floor")(_rounding(math.floor))
builtin("ceiling", "ceil")(_rounding(math.ceil))
builtin("round")(_rounding(round))


def _real_power(base: float, exponent: float) -> float:
    """C's pow, which gives an infinity or NaN where Python raises."""
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


@builtin("pow")
def power(base: Value, exponent: Value) -> Value:
    real_base, real_exponent = as_real(base), as_real(exponent)
    if not isinstance(real_base, float) or not isinstance(real_exponent, float):
        return ERROR
    result = _real_power(real_base, real_exponent)
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return truncate(result + math.copysign(0.5, result))  # rounds past 2**52 as HTCondor does
    return result


@builtin("quantize")
def quantize(value: Value, step: Value) -> Value:
    amount = as_real(value)
    if not isinstance(amount, float):
        return ERROR
    if isinstance(step, list):
        if not step:
            return value
        for candidate in step:
            size = as_real(candidate)
            if not isinstance(size, float):
                return ERROR
            if size >= amount:
                return candidate
        step = step[-1]
    size = as_real(step)
    if not isinstance(size, float):
        return ERROR
    if abs(size) <= _NEGLIGIBLE_STEP:
        return value
    if type(value) is int and type(step) is int:
        return wrap(-(-value // step) * step)
    count = amount / size
    return (math.copysign(math.ceil(count), count) if math.isfinite(count) else count) * size


@builtin("random")
def random(state: EvalState, limit: Value = 1.0) -> Value:
    state.unrepeatable += 1
    if type(limit) is int and limit > 0:
        return ambient.generator().randrange(limit)
    if type(limit) is float and 0 < limit < math.inf:
        return ambient.generator().random() * limit
    return ERROR


@builtin("time")
def time() -> Value:
    return ambient.now()
