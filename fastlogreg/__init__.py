"""Logistic regression on Numba kernels: the optimum on raw data, sooner."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastlogreg import reference as reference
    from fastlogreg.errors import SeparationWarning as SeparationWarning
    from fastlogreg.estimators.cv import LogisticRegressionCV as LogisticRegressionCV
    from fastlogreg.estimators.firth import FirthLogisticRegression as FirthLogisticRegression
    from fastlogreg.estimators.logistic import LogisticRegression as LogisticRegression
    from fastlogreg.estimators.ordinal import OrdinalLogisticRegression as OrdinalLogisticRegression
    from fastlogreg.estimators.path import logistic_path as logistic_path
    from fastlogreg.functions import cost as cost
    from fastlogreg.functions import gradient_step as gradient_step
    from fastlogreg.functions import sigmoid as sigmoid
    from fastlogreg.functions import train_ovr as train_ovr
    from fastlogreg.tables.transformer import TableEncoder as TableEncoder
    from fastlogreg.workflow.modelfile import load as load
    from fastlogreg.workflow.modelfile import save as save
    from fastlogreg.workflow.summary import summarize as summarize

__version__ = "0.1.0"

# Names load on first use, so that `fastlogreg --help` pays for neither Numba nor scikit-learn.
_HOMES = {
    "FirthLogisticRegression": "estimators.firth",
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.cv",
    "OrdinalLogisticRegression": "estimators.ordinal",
    "SeparationWarning": "errors",
    "TableEncoder": "tables.transformer",
    "cost": "functions",
    "gradient_step": "functions",
    "load": "workflow.modelfile",
    "logistic_path": "estimators.path",
    "save": "workflow.modelfile",
    "sigmoid": "functions",
    "summarize": "workflow.summary",
    "train_ovr": "functions",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "reference":
        return import_module("fastlogreg.reference")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastlogreg' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"fastlogreg.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "reference"]
