"""Sandwich covariances, inv(H) M inv(H), where M sums s s' over the observations' gradients s.

A row of frequency w is w observations, all in the same cluster, and adds w s s' to M. A row of
sampling weight w, or of w trials, is one observation whose gradient is w s, and adds w^2 s s'.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from fastlogreg import margins
from fastlogreg.coordinates import Coordinates
from fastlogreg.inference.optimum import Optimum
from fastlogreg.inference.weights import Weighting
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.losses import SCORE
from fastlogreg.limits import require_memory
from fastlogreg.losses import Loss, Ordinal
from fastlogreg.sources import MemorySource
from fastlogreg.sources.base import Frame
from fastlogreg.sources.convert import check_length

KINDS = ("model", "HC0", "HC1", "HC2", "HC3", "cluster")
_LEVERAGE_POWER = {"HC2": 1, "HC3": 2}  # of 1 - h, by which a squared residual is divided

# As `Source.gather`, but it runs job(part, groups, *arguments) with the groups of the part's rows.
Grouped = Callable[..., Any]


def check_kind(kind: Any, loss: Loss, groups: Any) -> None:
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"`cov` must be one of {', '.join(map(repr, KINDS))}; got {kind!r}.")
    if kind in _LEVERAGE_POWER and loss.n_classes > 2:
        family = "an ordinal" if isinstance(loss, Ordinal) else "a softmax"
        raise ValueError(
            f"`cov={kind!r}` needs one leverage a row, which {family} model does not have. "
            "Use `cov='HC0'` or `cov='HC1'`."
        )
    if (kind == "cluster") != (groups is not None):
        raise ValueError("`cov='cluster'` and `groups` go together: give both, or neither.")


class _Clusters(NamedTuple):
    """The labels of the clusters that have weight in some rows, and their summed gradients."""

    labels: pd.Index
    sums: Array


class _Rows:
    """Each row's gradient in whitened coordinates, with what a worker needs to compute it."""

    def __init__(self, basis: Coordinates, params: Array, weighting: Weighting) -> None:
        objective = basis.objective
        self.loss, self.fit_intercept = objective.loss, objective.fit_intercept
        self.coef, self.intercept = objective.unpack(params)
        self.frame: Frame = basis.plain
        self.turn, self.shift, self.used = basis.turn, basis.shift, basis.used
        self.weighting = weighting

    def observation_weights(self, weights: Array, labels: Array) -> Array:
        """The weight of one observation in each row: the factor of `weights` that is no repeat."""
        if self.weighting.row_is_unit:
            return weights
        multipliers = self.weighting.multipliers
        if multipliers is None:
            return np.ones(len(labels))
        if labels.ndim == 1:
            return multipliers[labels]
        inverse = labels @ (1 / multipliers)  # soft labels have been multiplied and scaled again
        return 1 / np.where(inverse > 0, inverse, 1.0)

    def slabs(self, part: MemorySource) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Ranges of rows, with their centred values, first scores and gradients."""
        loss = self.loss
        for rows in margins.slabs(part.n_rows, self.coef.size + loss.n_intercepts):
            scores = part.predict(
                SCORE, self.coef, np.zeros(loss.n_scores), (rows.start, rows.stop)
            )
            scores = scores + self.intercept[:, None]
            values = margins.centred(part, rows, self.frame)
            pulls = margins.residuals(loss, scores, self.intercept, part.response.labels[rows])
            whitened = values @ self.turn + self.shift
            gradients = margins.on_params(loss, whitened, pulls, self.fit_intercept)
            yield rows, values, scores[0], gradients if self.used.all() else gradients[:, self.used]


def _by_row(part: MemorySource, each: _Rows, power: int, root: Array | None) -> Array:
    meat = np.zeros((each.used.sum(),) * 2)
    for rows, values, scores, gradients in each.slabs(part):
        row_weights = part.response.weights_of(rows)
        single = each.observation_weights(row_weights, part.response.labels[rows])
        weights = row_weights * single
        if root is not None:
            rest = np.where(weights > 0, 1 - single * margins.leverages(values, scores, root), 1)
            if rest.min() < 1e-9:
                raise ValueError(
                    "A row has a leverage of 1, so HC2 and HC3 are undefined. Use `cov='HC0'`."
                )
            weights /= rest**power
        gradients *= np.sqrt(weights)[:, None]
        meat += gradients.T @ gradients
    return meat


def _zero_sums(n_clusters: int, width: int) -> Array:
    require_memory(8 * n_clusters * width, f"Summing {n_clusters:,} clusters", "Use `cov='HC1'`.")
    return np.zeros((n_clusters, width))


def _by_cluster(part: MemorySource, groups: Any, each: _Rows) -> _Clusters:
    check_length("groups", np.shape(groups), part.n_rows)
    codes, labels = pd.factorize(pd.Series(groups))
    if codes.min() < 0:
        raise ValueError(f"groups has a missing value at row {codes.argmin()}. Drop that row.")
    sums = _zero_sums(len(labels), int(each.used.sum()))
    for rows, _, _, gradients in each.slabs(part):
        present, places = np.unique(codes[rows], return_inverse=True)
        member = sp.csr_array((part.response.weights_of(rows), (places, np.arange(places.size))))
        sums[present] += member @ gradients
    kept = np.bincount(codes, part.response.weights if part.response.weights.size else None) > 0
    return _Clusters(labels, sums) if kept.all() else _Clusters(labels[kept], sums[kept])


def _add_clusters(one: _Clusters, other: _Clusters) -> _Clusters:
    """A cluster may have rows in both."""
    codes, labels = pd.factorize(one.labels.append(other.labels))
    sums = _zero_sums(len(labels), one.sums.shape[1])
    sums[codes[: len(one.sums)]] = one.sums
    sums[codes[len(one.sums) :]] += other.sums
    return _Clusters(labels, sums)


class Sandwich(NamedTuple):
    covariance: Array
    n_groups: int | None


def sandwich(optimum: Optimum, kind: str, weighting: Weighting, groups: Grouped | None) -> Sandwich:
    """The robust covariance. For sampling weights, the kind "model" is the design-based one."""
    basis, root, n_obs = optimum.basis, optimum.root, weighting.n_obs
    source, each = basis.objective.source, _Rows(basis, optimum.params, weighting)
    n_groups = None
    if groups is not None:
        sums = groups(_by_cluster, each, merge=_add_clusters).sums
        n_groups = len(sums)
        if n_groups < 2:
            raise ValueError(
                "`cov='cluster'` needs at least 2 groups, and is reliable from about 40."
            )
        meat = sums.T @ sums * (n_groups / (n_groups - 1))
    else:
        power = _LEVERAGE_POWER.get(kind, 0)
        meat = source.gather(_by_row, each, power, basis.row_root(root) if power else None)
    if kind == "model":  # each row is a cluster of its own
        meat *= n_obs / (n_obs - 1)
    if kind == "HC1":
        if n_obs <= len(root):
            raise ValueError(
                f"`cov='HC1'` needs more observations ({n_obs:g}) than parameters ({len(root)}). "
                "Use `cov='HC0'`."
            )
        meat *= n_obs / (n_obs - len(root))
    return Sandwich(root @ (root.T @ meat @ root) @ root.T, n_groups)
