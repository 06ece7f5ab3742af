"""`to_sklearn`: a fit as an instance of scikit-learn's own class."""

import copy
import inspect
from typing import Any

import numpy as np

from fastlogreg.estimators.classes import narrow, widen

_SHARED_ARGUMENTS = (
    "fit_intercept", "class_weight", "tol", "max_iter", "random_state", "verbose", "warm_start",
    "cv", "refit",
)  # fmt: skip
_SHARED_ATTRIBUTES = (
    "coef_", "intercept_", "classes_", "n_iter_", "n_features_in_", "feature_names_in_", "C_",
    "Cs_", "alpha_", "alphas_", "l1_ratio_", "l1_ratios_", "scores_", "coefs_paths_",
)  # fmt: skip


def _check_expressible(model: Any) -> None:
    if model._multilabel():
        raise ValueError(
            "scikit-learn's class gives a row one label, and this model has several. Fit a "
            "OneVsRestClassifier, and convert each of its binary models."
        )
    if model.threshold != 0.5:
        raise ValueError(
            f"scikit-learn's class has no threshold, and this model's is {model.threshold}. "
            "Set threshold=0.5, and wrap the result in FixedThresholdClassifier."
        )
    if model._one_vs_rest() and model._kept().size > 2:
        raise ValueError(
            "scikit-learn's class is softmax, and this model is one-vs-rest. Fit with "
            "multi_class='multinomial', or convert each binary model of a OneVsRestClassifier."
        )
    if vars(model).get("needs_offset_"):
        raise ValueError(
            "scikit-learn's class takes no offset, and this model was fitted with one. "
            "Fit again with the offset as a column of X."
        )


def convert_to_onnx(scope: Any, operator: Any, container: Any) -> None:
    """skl2onnx's linear converter, run on a model whose arguments it reads rightly."""
    from skl2onnx.operator_converters.linear_classifier import convert_sklearn_linear_classifier

    model = operator.raw_operator
    if model._one_vs_rest() and not model._multilabel() and model._kept().size > 2:
        operator.raw_operator = copy.copy(model).set_params(multi_class="ovr")
    else:
        operator.raw_operator = model.to_sklearn()
    try:
        convert_sklearn_linear_classifier(scope, operator, container)
    finally:
        operator.raw_operator = model


def plain_copy(model: Any, plain_class: type, arguments: dict[str, Any], has_l1: bool) -> Any:
    """A `plain_class` that predicts as `model` does.

    `arguments` may spell the penalty both as C and as alpha: the class's own spelling is used.
    """
    model._check_fitted()
    _check_expressible(model)
    accepted = inspect.signature(plain_class).parameters
    superseded = ("C", "Cs") if "alpha" in accepted or "alphas" in accepted else ()
    arguments = {name: getattr(model, name, None) for name in _SHARED_ARGUMENTS} | arguments
    plain = plain_class(
        solver="saga" if has_l1 else "lbfgs",
        **{k: v for k, v in arguments.items() if k in accepted and k not in superseded},
    )
    for name in _SHARED_ATTRIBUTES:
        if name in vars(model):
            # From scikit-learn 1.10, C_ and Cs_ are properties that read _C_ and _Cs_.
            hidden = isinstance(getattr(plain_class, name, None), property)
            setattr(plain, f"_{name}" if hidden else name, copy.deepcopy(vars(model)[name]))
    if model._one_vs_rest() and (kept := model._kept()).size == 2:
        binary = narrow(model._weights()[0].T, np.asarray(model.intercept_), kept, True)
        plain.coef_, plain.intercept_ = widen(*binary, kept, len(model.classes_), False)
    return plain
