"""The exact search for a direction along which some margins rise and none falls.

It is solved on a small working set of margins, and checked on all of them. Those that it fails, and
those that reach outside the span of the set, join the set. Weights and offsets play no part.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from fastlogreg.inference import margins
from fastlogreg.kernels.jit import Array
from fastlogreg.kernels.losses import SCORE
from fastlogreg.losses import Loss
from fastlogreg.objective import Objective
from fastlogreg.sources import MemorySource
from fastlogreg.sources.base import Frame

_TIE = 1e-9  # classes that overlap by less than this share of a column's spread only touch
CLEAR = 100  # a margin rises if it is this many times what a tie may be
_FAINT = (
    2e-6  # fainter directions are not whitened in full, or their rounding would pass for overlap
)
_NULL, _OUTSIDE = 1e-14, 1e-12  # a direction that the set lacks; a margin that has it
_MARGINS_A_PARAMETER = 4  # that join the set in a round
_SCALE_VALUES = 200_000  # read to find each column's usual size
_MOST_ROUNDS = 200  # a guard: ten are many


class Direction(NamedTuple):
    """A step in the flat parameters that raises `n_risen` margins, each by 1 or more."""

    step: Array
    n_risen: int


class Space(NamedTuple):
    """Columns in units in which every value has the same rounding error."""

    loss: Loss
    frame: Frame
    scale: Array
    fit_intercept: bool

    def gradients(self, part: MemorySource, which: Array, rows: Array) -> Array:
        """The gradients of some margins, each of length 1 (or 0)."""
        pulls = (np.arange(self.loss.n_intercepts)[:, None] == which).astype(np.float64)
        pulls = margins.on_scores(self.loss, pulls, part.labels[rows])
        values = margins.centred(part, rows, self.frame) / self.scale
        found = margins.on_params(self.loss, values, pulls, self.fit_intercept)
        return found / (np.linalg.norm(found, axis=1, keepdims=True) + 1e-300)

    def step(self, objective: Objective, direction: Array) -> Array:
        step = np.zeros(objective.size)
        step[objective.positions(self.frame.columns)] = direction
        objective.coef(step)[self.frame.columns] /= self.scale[:, None]
        return step


class Findings(NamedTuple):
    """What a direction does to the margins of some rows."""

    wanted: Array  # gradients of margins that should join the working set
    n_risen: int
    least: float

    def merge(self, other: "Findings") -> "Findings":
        wanted = np.vstack([self.wanted, other.wanted])
        return Findings(wanted, self.n_risen + other.n_risen, min(self.least, other.least))


def rises(part: MemorySource, loss: Loss, along: tuple[Array, Array], rows: slice) -> Array:
    """How far coefficients and intercepts move each margin; 0 in rows that have no weight."""
    coef, intercept = along
    scores = part.matrix.predict(
        SCORE, coef, np.zeros(loss.n_scores), threads=part.threads, rows=(rows.start, rows.stop)
    )
    moved = margins.margins(loss, scores + intercept[:, None], part.labels[rows])
    return moved * (part.weights[rows] > 0) if part.weights.size else moved


def _worst(
    part: MemorySource, space: Space, along: tuple[Array, Array], direction: Array,
    slack: float, either_way: bool,
) -> Findings:  # fmt: skip
    """The margins that fall furthest along a direction or, if `either_way`, that move most."""
    room, count, least = _MARGINS_A_PARAMETER * direction.size + 20, 0, np.inf
    worst = np.empty((3, 0))
    for rows in margins.slabs(part.n_rows, space.loss.n_intercepts):
        moved = rises(part, space.loss, along, rows)
        risen = moved[moved > CLEAR * slack]
        count, least = count + risen.size, risen.min(initial=least)
        moved = -np.abs(moved) if either_way else moved
        which, at = np.nonzero(moved < -slack)
        worst = np.hstack([worst, [moved[which, at], which, at + rows.start]])
        if worst.shape[1] > room:
            worst = worst[:, np.argpartition(worst[0], room)[:room]]
    if not worst.size:
        return Findings(np.empty((0, direction.size)), count, least)
    found = space.gradients(part, worst[1].astype(np.intp), worst[2].astype(np.intp))
    return Findings(found[np.abs(found @ direction) > slack], count, least)


def _inside(gradients: Array, random: np.random.Generator) -> tuple[Array, float, Array]:
    """A direction that raises every margin that can rise; how far a tie may fall; a null basis."""
    n, size = gradients.shape
    _, strength, axes = np.linalg.svd(gradients / np.sqrt(n), full_matrices=n < size)
    rank = int((strength > _NULL).sum())
    basis = axes[:rank].T / np.maximum(strength[:rank], _FAINT)
    A = gradients @ basis
    total, slack, level = np.zeros(rank), 0.0, np.ones(n, bool)
    while rank and level.any():
        # Project the level margins' sum on the cone A v >= 0. The extra row keeps the multipliers
        # from growing until the rounding between two tied margins passes for overlap.
        target = (level * random.uniform(1, 2, n)) @ A
        system = np.vstack([A.T, np.full(n, _TIE)])
        multipliers = nnls(system, np.append(-target, 0.0), maxiter=30 * n)[0]
        direction = target + multipliers @ A
        if multipliers.any():
            _, sizes, binding = np.linalg.svd(A[multipliers > 0], full_matrices=False)
            binding = binding[sizes > _TIE]
            direction -= (binding @ direction) @ binding
        length, moved = float(np.linalg.norm(direction)), A @ direction
        tie = _TIE * length + 1e-15 * n
        risen = level & (moved > CLEAR * tie)
        if moved.min() < -tie or not risen.any():
            break
        total += direction / length
        slack += tie / length
        level &= ~risen
    return basis @ total, slack, axes[rank:]


def _scales(objective: Objective, frame: Frame) -> Array:
    """The median deviation that is not 0, which neither outliers nor rare values can sway."""
    part = objective.source.local()
    rows = np.flatnonzero(part.weights) if part.weights.size else np.arange(part.n_rows)
    rows = rows[:: 1 + rows.size * frame.columns.size // _SCALE_VALUES]
    sizes = np.sort(np.abs(margins.centred(part, rows, frame)), axis=0)
    middle = (rows.size + (sizes == 0).sum(axis=0)) // 2
    usual = sizes[np.minimum(middle, rows.size - 1), np.arange(middle.size)]
    usual = np.where(usual > 0, usual, objective.survey.moments.reach[frame.columns])
    return np.maximum(usual, np.abs(frame.centre))


def search(objective: Objective, columns: Array) -> Direction | None:
    """A direction in these columns and the intercepts that raises all the margins that one can."""
    frame, source, random = objective.frame(columns), objective.source, np.random.default_rng(0)
    space = Space(objective.loss, frame, _scales(objective, frame), objective.fit_intercept)

    def worst(direction: Array, slack: float, either_way: bool) -> Findings:
        along = objective.unpack(space.step(objective, direction))
        return source.gather(
            _worst, space, along, direction, slack, either_way, merge=Findings.merge
        )

    size = objective.positions(columns).size
    known, null = np.empty((0, size)), np.eye(size)
    direction, slack, found = np.zeros(size), 0.0, None
    for _ in range(_MOST_ROUNDS):
        wanted = [np.empty((0, size))]
        if len(null):
            wanted.append(worst(random.normal(size=len(null)) @ null, _OUTSIDE, True).wanted)
        found = worst(direction, slack, False) if slack else None
        wanted += [found.wanted] if found else []
        larger = np.unique(np.vstack([known, *wanted]), axis=0)
        if len(larger) == len(known):
            break
        known = larger
        direction, slack, null = _inside(known, random)
    if found is None or len(found.wanted) or not found.n_risen:
        return None
    return Direction(space.step(objective, direction) / found.least, found.n_risen)
