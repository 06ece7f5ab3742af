"""From a fit and its rows to a `Summary`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc
from scipy.stats import norm
from scipy.stats import t as student_t

from fastlogreg.coordinates import Coordinates, require_room
from fastlogreg.inference import covariance
from fastlogreg.inference.optimum import NotAnOptimum, allowed_gap, inverse_root, polish
from fastlogreg.inference.table import Summary, make_table
from fastlogreg.inference.terms import Terms
from fastlogreg.inference.weights import Weighting, counts
from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective
from fastlogreg.separation.search import listed
from fastlogreg.solvers.auto import null_model


class Request(NamedTuple):
    """A fit, and what is wanted of it."""

    objective: Objective
    params: Array
    tol: float
    features: list[Any]
    classes: list[Any]  # those that have weight, in the model's order
    weightless: list[Any]  # the other classes
    weighting: Weighting
    cov: str
    groups: covariance.Grouped | None
    level: float

    def title(self) -> str:
        loss, names = self.objective.loss, list(map(repr, self.classes))
        if isinstance(loss, Ordinal):
            return f"Ordinal logistic regression of {' < '.join(names)}"
        if loss.couples_classes:
            return f"Multinomial logistic regression of each class against {names[0]}"
        return f"Logistic regression of {names[1]} against {names[0]}"


class _Null(NamedTuple):
    """The model with no slopes, against which R-squared and the likelihood ratio measure a fit."""

    loss: float
    has_intercept: bool


def _nested_null(objective: Objective, loss: float, rank: int) -> _Null:
    """The null model has an intercept if the fit has one, if only as a constant column of X.

    `loss` is that of the objective's own null model, and `rank` that of its columns.
    """
    if objective.fit_intercept:
        return _Null(loss, True)
    centred = Objective(objective.source, objective.loss, objective.penalty, True)
    if Coordinates(centred).rank < rank:  # centring removes a direction only if it is constant
        return _Null(null_model(centred)[1], True)
    return _Null(loss, False)


def _weightless_note(labels: list[Any]) -> str:
    return f"Classes of no weight, which have probability 0 and are left out: {listed(labels)}."


def _notes(request: Request, null: _Null, collinear: list[Any], separated: list[Any]) -> list[str]:
    notes = []
    if request.weightless:
        notes.append(_weightless_note(request.weightless))
    if collinear:
        notes.append(
            f"Collinear, and so without a standard error: {listed(collinear)}. "
            "Drop columns until none is a combination of the others."
        )
    if separated:
        notes.append(
            f"Separation leaves no finite estimate for {listed(separated)}: such a "
            "coefficient shows where the fit stopped. Use FirthLogisticRegression or a penalty."
        )
    if not null.has_intercept:
        notes.append(
            "With fit_intercept=False, R-squared and the likelihood ratio compare with every "
            "coefficient at 0."
        )
    elif not request.objective.fit_intercept:
        notes.append(
            "X has a constant column, or columns that add up to one, so R-squared and the "
            "likelihood ratio compare with a model that has an intercept."
        )
    return notes


def _summary(
    request: Request, n_params: int, loss: float, null: _Null, statistic: float, **fields: Any
) -> Summary:
    weighting, notes = request.weighting, fields.pop("notes", [])
    notes += _notes(request, null, fields["collinear"], fields["separated"])
    constant, whole = counts(request.objective.source, weighting)
    loss, null = loss - constant, null._replace(loss=null.loss - constant)
    if not whole:
        notes.append(
            "The proportions times the trials (`sample_weight`) are not whole numbers, so this is "
            "a quasi-likelihood. Give the trials or, if there are none, use `cov='HC0'`."
        )
    deviance = 2 * loss
    df = n_params - (len(request.classes) - 1 if null.has_intercept else 0)
    scale = 1.0
    if weighting.type == "sampling":
        scale = weighting.n_obs / weighting.total
        deviance = statistic = np.nan
        notes.append(
            "With sampling weights, scaled here to average 1, the likelihood is a weighted one: "
            "no AIC, BIC or likelihood ratio holds."
        )
    elif weighting.multipliers is not None:
        deviance = statistic = np.nan
        notes.append(
            "With class_weight the likelihood is a weighted one: no AIC, BIC or test holds."
        )
    statistic = float(np.maximum(statistic, 0.0))
    p_value = float(chdtrc(df, statistic)) if df else np.nan
    if request.groups is not None and not np.isnan(p_value):
        p_value = np.nan
        notes.append("Rows of a cluster are not independent: the likelihood ratio has no p-value.")
    return Summary(
        cov=request.cov,
        level=request.level,
        weight_type=weighting.type,
        n_obs=weighting.n_obs,
        n_params=n_params,
        log_likelihood=-loss * scale,
        null_log_likelihood=-null.loss * scale,
        aic=deviance + 2 * n_params,
        bic=deviance + n_params * float(np.log(weighting.n_obs)),
        pseudo_r2=1 - loss / null.loss if null.loss else np.nan,
        lr_statistic=statistic,
        lr_df=df,
        lr_p_value=p_value,
        notes=notes,
        **fields,
    )


def of_sole_class(
    label: Any, weightless: list[Any], weighting: Weighting, cov: str, level: float
) -> Summary:
    """The summary of a fit in which one class has all the weight. It has no terms."""
    return Summary(
        title=f"Only {label!r} has weight, so it is always predicted and nothing is estimated",
        table=make_table(pd.Index([], name="term"), *np.empty((5, 0))),
        cov=cov,
        level=level,
        weight_type=weighting.type,
        n_obs=weighting.n_obs,
        n_params=0,
        log_likelihood=0.0,
        null_log_likelihood=0.0,
        aic=np.nan,
        bic=np.nan,
        pseudo_r2=np.nan,
        lr_statistic=np.nan,
        lr_df=0,
        lr_p_value=np.nan,
        collinear=[],
        separated=[],
        notes=[_weightless_note(weightless)],
    )


def _t_degrees(weighting: Weighting, n_params: int, n_groups: int | None) -> int | None:
    """The degrees of freedom of Student's t, or None if the normal distribution is used."""
    if n_groups is not None:
        return n_groups - 1
    if weighting.type == "sampling":  # as in R's svyglm
        return int(weighting.n_obs) - n_params
    return None


def wald(request: Request) -> Summary:
    """The summary of a maximum-likelihood fit."""
    objective, source = request.objective, request.objective.source
    require_room(objective, "A summary")
    null = null_model(objective)[1]
    optimum = polish(objective, request.params, null, request.tol)
    basis, terms = optimum.basis, Terms(objective, request.features, request.classes)
    loadings = terms.of(basis.matrix)
    if request.cov == "model" and request.weighting.type != "sampling":
        variance, n_groups = np.sum((loadings @ optimum.root) ** 2, axis=1), None
    else:
        robust, n_groups = covariance.sandwich(
            optimum, request.cov, request.weighting, request.groups
        )
        variance = np.sum((loadings @ robust) * loadings, axis=1)
    collinear = terms.marked(*basis.collinear())
    separated = terms.moved_by(basis, optimum.unbounded)
    named = terms.marked(np.isin(np.arange(source.n_features), optimum.separated), False)
    if not separated[named].any():
        separated |= named
    exact, fitted = terms.of(np.column_stack([optimum.params, request.params])).T
    coef = np.where(separated, fitted, exact)
    error = np.sqrt(np.where(collinear | separated, np.nan, np.maximum(variance, 0)))
    t_df = _t_degrees(request.weighting, len(optimum.root), n_groups)
    distribution = norm() if t_df is None else student_t(t_df)
    with np.errstate(all="ignore"):
        p_value = 2 * distribution.sf(np.abs(coef / error))
        reach = distribution.isf((1 - request.level) / 2) * error
    table = make_table(terms.index, coef, error, p_value, coef - reach, coef + reach)
    table["odds_ratio"] = np.where(separated, np.nan, table["odds_ratio"])
    nested = _nested_null(objective, null, basis.rank)
    return _summary(
        request,
        len(optimum.root),
        optimum.loss,
        nested,
        2 * (nested.loss - optimum.loss),
        title=request.title(),
        table=table,
        n_groups=n_groups,
        t_df=t_df,
        collinear=terms.named(collinear),
        separated=terms.named(separated),
    )


def profiled(request: Request) -> Summary:
    """The summary of a fit by Firth's method."""
    from fastlogreg.inference.firth import Firth

    if request.weighting.type == "sampling":
        raise ValueError(
            "Firth's method takes weights as repeats of their rows, and these are sampling "
            "weights (stated, or not whole numbers). If they are repeats, give "
            "`weight_type='frequency'`; a survey's weights need an ordinary fit."
        )
    objective, firth = request.objective, Firth(request.objective)
    basis, terms = firth.basis, Terms(objective, request.features, request.classes)
    null, (result, best) = null_model(objective)[1], firth.fit()
    given = firth.evaluate(basis.whiten(request.params))
    slack = allowed_gap(best.loss, null, request.tol) + best.noise
    if not (result.converged and given.value <= best.value + slack):
        raise NotAnOptimum
    loadings, collinear = terms.of(basis.matrix), terms.marked(*basis.collinear())
    error = np.linalg.norm(loadings @ inverse_root(best.information)[0], axis=1)
    error[collinear], profiles = np.nan, np.full((len(loadings), 3), np.nan)
    z = float(norm.isf((1 - request.level) / 2))
    for at in np.flatnonzero(~collinear):
        profiles[at] = firth.profile(best, loadings[at], z)
    low, high, statistics = profiles.T
    notes = ["Firth's method: intervals and tests are by profile penalised likelihood, not from z."]
    if failed := terms.named(np.isnan(profiles).any(axis=1) & ~collinear):
        notes.append(f"Rounding error hides part of the profile of {listed(failed)}.")
    coef = loadings @ best.params
    return _summary(
        request,
        best.params.size,
        best.loss,
        _Null(null, objective.fit_intercept),
        2 * (firth.without_slopes() - best.value),
        title=f"{request.title()}, by Firth's method",
        table=make_table(terms.index, coef, error, chdtrc(1, statistics), low, high),
        collinear=terms.named(collinear),
        separated=[],
        notes=notes,
    )
