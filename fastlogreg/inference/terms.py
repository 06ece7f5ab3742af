"""The terms of a table, each as a linear function of a model's flat parameters."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fastlogreg.coordinates import INVOLVED, Coordinates
from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Ordinal
from fastlogreg.objective import Objective


class Terms:
    """Features, then intercepts or thresholds; for softmax, those of each class but the first."""

    def __init__(self, objective: Objective, features: list[Any], classes: list[Any]) -> None:
        self._objective, self._ordinal = objective, isinstance(objective.loss, Ordinal)
        constants = ["intercept"] * objective.fit_intercept
        if self._ordinal:
            constants = [f"{low}|{high}" for low, high in pairwise(classes)]
        self.names, self.n_constants = features + constants, len(constants)
        self.index = pd.Index(self.names, name="term")
        if objective.loss.couples_classes:
            pairs = [(label, name) for label in classes[1:] for name in self.names]
            self.index = pd.MultiIndex.from_tuples(pairs, names=["class", "term"])

    def of(self, params: Array) -> Array:
        """The terms' values, in the columns' own units, for each column of `params`."""
        objective, count = self._objective, params.shape[1]
        coef = params[: objective.n_coef].reshape(
            objective.centre.size, objective.loss.n_scores, count
        )
        if objective.fit_intercept:
            constants = params[objective.n_coef :] - np.tensordot(objective.centre, coef, 1)
            coef = np.vstack([coef, -constants[:, None] if self._ordinal else constants[None]])
        if objective.loss.couples_classes:
            coef = coef[:, 1:] - coef[:, :1]
        return coef.swapaxes(0, 1).reshape(len(self.index), count)

    def marked(self, columns: Array, constants: bool) -> Array:
        """A flag for each term, from one for each column and one for the constants."""
        flags = np.append(columns, [constants] * self.n_constants).astype(bool)
        return np.tile(flags, len(self.index) // len(self.names))

    def named(self, flags: Array) -> list[Any]:
        """The names of the flagged terms, in any class."""
        found = flags.reshape(-1, len(self.names)).any(axis=0)
        return [self.names[at] for at in np.flatnonzero(found)]

    def moved_by(self, basis: Coordinates, directions: Array) -> Array:
        """Which terms change along any of some orthonormal directions in `basis`."""
        loadings = self.of(basis.matrix)
        moved = np.linalg.norm(loadings @ directions, axis=1)
        return moved > INVOLVED * np.linalg.norm(loadings, axis=1)
