"""From a fit and its rows to a `Summary`."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from fastlogreg.inference import covariance
from fastlogreg.inference.coordinates import require_room
from fastlogreg.inference.optimum import NotAnOptimum, allowed_gap, inverse_root, polish
from fastlogreg.inference.separation import listed
from fastlogreg.inference.table import Summary, make_table
from fastlogreg.inference.terms import Terms
from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective
from fastlogreg.solvers.auto import null_model


class Request(NamedTuple):
    """A fit, and what is wanted of it."""

    objective: Objective
    params: Array
    tol: float
    features: list[Any]
    classes: list[Any]
    multipliers: Array | None  # the classes' weights, if the fit has them
    cov: str
    groups: covariance.Grouped | None
    level: float

    @property
    def n_obs(self) -> float:
        totals = self.objective.source.totals
        return float((totals if self.multipliers is None else totals / self.multipliers).sum())

    @property
    def z(self) -> float:
        return float(-ndtri((1 - self.level) / 2))

    def title(self) -> str:
        loss, names = self.objective.loss, list(map(repr, self.classes))
        if isinstance(loss, Ordinal):
            return f"Ordinal logistic regression of {' < '.join(names)}"
        if loss.couples_classes:
            return f"Multinomial logistic regression of each class against {names[0]}"
        return f"Logistic regression of {names[1]} against {names[0]}"


def _summary(
    request: Request, n_params: int, loss: float, null: float, statistic: float, **fields: Any
) -> Summary:
    objective, notes = request.objective, []
    if fields["collinear"]:
        notes.append(
            f"Collinear, and so without a standard error: {listed(fields['collinear'])}. "
            "Drop columns until none is a combination of the others."
        )
    if fields["separated"]:
        notes.append(
            f"Separation leaves no finite estimate for {listed(fields['separated'])}: such a "
            "coefficient shows where the fit stopped. Use FirthLogisticRegression or a penalty."
        )
    if not objective.fit_intercept:
        notes.append(
            "With fit_intercept=False, R-squared and the likelihood ratio compare with every "
            "coefficient at 0, that of a constant column too."
        )
    deviance, df = 2 * loss, n_params - (objective.size - objective.n_coef)
    df += objective.fit_intercept and objective.loss.couples_classes
    if request.multipliers is not None:
        deviance = statistic = np.nan
        notes.append(
            "With class_weight the likelihood is a weighted one: no AIC, BIC or test holds."
        )
    statistic = float(np.maximum(statistic, 0.0))
    return Summary(
        cov=request.cov,
        level=request.level,
        n_obs=request.n_obs,
        n_params=n_params,
        log_likelihood=-loss,
        null_log_likelihood=-null,
        aic=deviance + 2 * n_params,
        bic=deviance + n_params * float(np.log(request.n_obs)),
        pseudo_r2=1 - loss / null,
        lr_statistic=statistic,
        lr_df=df,
        lr_p_value=float(chdtrc(df, statistic)) if df else np.nan,
        notes=fields.pop("notes", []) + notes,
        **fields,
    )


def wald(request: Request) -> Summary:
    """The summary of a maximum-likelihood fit."""
    objective, source = request.objective, request.objective.source
    require_room(objective, "A summary")
    null = null_model(objective)[1]
    optimum = polish(objective, request.params, null, request.tol)
    basis, terms = optimum.basis, Terms(objective, request.features, request.classes)
    loadings = terms.of(basis.matrix)
    if request.cov == "model":
        variance = np.sum((loadings @ optimum.root) ** 2, axis=1)
    else:
        multipliers = (
            np.ones(source.totals.size) if request.multipliers is None else request.multipliers
        )
        robust = covariance.sandwich(
            optimum, request.cov, request.n_obs, multipliers, request.groups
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
    with np.errstate(all="ignore"):
        p_value, reach = 2 * ndtr(-np.abs(coef / error)), request.z * error
    table = make_table(terms.index, coef, error, p_value, coef - reach, coef + reach)
    table["odds_ratio"] = np.where(separated, np.nan, table["odds_ratio"])
    return _summary(
        request,
        len(optimum.root),
        optimum.loss,
        null,
        2 * (null - optimum.loss),
        title=request.title(),
        table=table,
        collinear=terms.named(collinear),
        separated=terms.named(separated),
    )


def profiled(request: Request) -> Summary:
    """The summary of a fit by Firth's method."""
    from fastlogreg.inference.firth import Firth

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
    for at in np.flatnonzero(~collinear):
        profiles[at] = firth.profile(best, loadings[at], request.z)
    low, high, statistics = profiles.T
    notes = ["Firth's method: intervals and tests are by profile penalised likelihood, not from z."]
    if failed := terms.named(np.isnan(profiles).any(axis=1) & ~collinear):
        notes.append(f"Rounding error hides part of the profile of {listed(failed)}.")
    coef = loadings @ best.params
    return _summary(
        request,
        best.params.size,
        best.loss,
        null,
        2 * (firth.without_slopes() - best.value),
        title=f"{request.title()}, by Firth's method",
        table=make_table(terms.index, coef, error, chdtrc(1, statistics), low, high),
        collinear=terms.named(collinear),
        separated=[],
        notes=notes,
    )
