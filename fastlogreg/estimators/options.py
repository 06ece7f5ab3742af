"""What each constructor argument may be, and the penalty that the arguments spell."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastlogreg.kernels.jit import Array
from fastlogreg.sources.convert import per_row

# scikit-learn's names all run "auto", so that nobody is slower for having named one.
TUNED = (
    "auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky",
    "sag", "saga",
)  # fmt: skip
TEXTBOOK = ("gd", "sgd", "cg", "bfgs", "newton")
_UNSET = ("auto", "deprecated")  # the second is scikit-learn's default, met in its get_params()

_RETIRED = ("C", "dual", "intercept_scaling", "use_legacy_attributes")  # and so is it for these

Rule = tuple[Callable[[Any], bool], str]


def _real(value: Any) -> bool:
    return type(value) in (float, int) or isinstance(value, Real)


def _whole(value: Any) -> bool:
    return type(value) is int or isinstance(value, Integral)


def _is(value: Any, default: Any) -> bool:
    return (type(value) in (float, str) or np.isscalar(value)) and bool(value == default)


def _one_of(*choices: str | None) -> Rule:
    shown = ", ".join(repr(choice) for choice in choices if choice != "deprecated")
    return lambda v: (v is None or isinstance(v, str)) and v in choices, f"one of {shown}"


_FLAG: Rule = (
    lambda v: isinstance(v, bool | np.bool_) or (_whole(v) and v in (0, 1)),
    "True or False",
)
RULES: dict[str, Rule] = {
    "C": (lambda v: _real(v) and v > 0, "above 0 (np.inf for no penalty)"),
    "alpha": (lambda v: _real(v) and 0 <= v < math.inf, "0 or more (0 for no penalty)"),
    "l1_ratio": (lambda v: v is None or (_real(v) and 0 <= v <= 1), "from 0 to 1"),
    "penalty": _one_of(*_UNSET, "l1", "l2", "elasticnet", "none", None),
    "tol": (lambda v: _real(v) and 0 <= v < math.inf, "a number, 0 or more"),
    "max_iter": (lambda v: _whole(v) and v >= 0, "a whole number, 0 or more"),
    "solver": _one_of(*TUNED, *TEXTBOOK),
    "multi_class": _one_of(*_UNSET, "ovr", "multinomial"),
    "class_weight": (
        lambda v: v is None or isinstance(v, Mapping) or (isinstance(v, str) and v == "balanced"),
        "None, 'balanced' or a dict from class to weight",
    ),
    "n_jobs": (
        lambda v: v is None or (_whole(v) and v != 0),
        "None or a whole number other than 0",
    ),
    "learning_rate": (
        lambda v: v == "auto" if isinstance(v, str) else _real(v) and 0 < v < math.inf,
        "'auto' or a number above 0",
    ),
    "rule": _one_of("best", "1se"),
    "threshold": (lambda v: _real(v) and 0 <= v <= 1, "from 0 to 1"),
    "verbose": (lambda v: isinstance(v, np.bool_) or (_whole(v) and v >= 0), "0 or more"),
    "intercept_scaling": (lambda v: _real(v) and v > 0, "above 0"),
    "use_legacy_attributes": (
        lambda v: v in (False, "warn"),
        "False: only scikit-learn's newer attribute shapes are offered",
    ),
    **dict.fromkeys(("fit_intercept", "warm_start", "dual", "refit"), _FLAG),
}
_ACCEPTED: dict[str, Any] = {}  # the last plain value of each that passed: most are the defaults


def check_option(name: str, value: Any) -> None:
    accepts, wanted = RULES[name]
    if not (accepts(value) or (name in _RETIRED and _is(value, "deprecated"))):
        raise ValueError(f"The {name!r} parameter must be {wanted}; got {value!r}.")


def check_options(estimator: Any) -> None:
    for name, value in vars(estimator).items():
        if _ACCEPTED.get(name, RULES) is not value and name in RULES:
            check_option(name, value)
            if value is None or type(value) in (bool, int, float, str):
                _ACCEPTED[name] = value


def is_unset(value: Any, default: float) -> bool:
    """Whether C or alpha, or a grid of either, was left as it is here or in scikit-learn."""
    return _is(value, default) or _is(value, "deprecated")


def inverse_strength(C: Any, alpha: Any, default: float = 1.0, names: str = "C or alpha") -> Any:
    """C, or the grid of Cs, whether it was given as itself or as scikit-learn's newer 1 / C."""
    if _is(alpha, default):
        return default if _is(C, "deprecated") else C
    if not is_unset(C, default):
        raise ValueError(f"Set either {names}, but not both: each is the inverse of the other.")
    if default != 1 and _whole(alpha):  # a count
        return alpha
    with np.errstate(divide="ignore"):
        return 1 / np.asarray(alpha, np.float64)


def strength(penalty: str | None, C: float, l1_ratio: float | None) -> tuple[float, float]:
    """C and l1_ratio as they apply: an explicit `penalty` overrides them."""
    if penalty in (None, "none"):
        return math.inf, 0.0
    if penalty == "elasticnet" and l1_ratio is None:
        raise ValueError("penalty='elasticnet' needs an l1_ratio from 0 to 1.")
    return float(C), {"l1": 1.0, "l2": 0.0}.get(str(penalty), float(l1_ratio or 0))


def penalty_factors(given: Any, n_features: int) -> Array:
    if given is None:
        return np.ones(n_features)
    return per_row("penalty_factor", given, n_features, "column", signed=False)
