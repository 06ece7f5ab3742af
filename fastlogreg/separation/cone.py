"""The exact search for a direction along which some margins rise and none falls.

A working set of margins first grows until it spans them all. Its sum is then projected on the cone
in which none of them falls, and the result is checked on every row. Margins that fall join the set,
and the projection goes on from where it was. Weights and offsets play no part.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogreg import margins
from fastlogreg.kernels.jit import Array
from fastlogreg.losses import Loss
from fastlogreg.objective import Objective
from fastlogreg.separation.active_set import TIE, Projection
from fastlogreg.sources import Rows
from fastlogreg.sources.base import Frame

CLEAR = 100  # a margin rises if it is this many times what a tie may be
_FAINT = 2e-6  # fainter directions are not whitened in full, or rounding would pass for overlap
_NULL = 1e-14  # a fainter direction is only rounding
_OUTSIDE = 100  # a margin that moves this many times as far as the set's do is outside their span
_MARGINS_A_PARAMETER = 2  # that join the set in a round
_SCALE_VALUES = 200_000  # read to find each column's usual size
_MOST_ROUNDS = 200  # a guard: thirty are many


class Direction(NamedTuple):
    """A step in the flat parameters that raises at least `n_risen` margins, each by 1 or more."""

    step: Array
    n_risen: int


class Space(NamedTuple):
    """Columns in units in which every value has the same rounding error.

    With `alone`, the problem is that class against the rest, and only its parameters move.
    """

    loss: Loss
    frame: Frame
    scale: Array
    fit_intercept: bool
    alone: int | None = None

    @property
    def size(self) -> int:
        return self.scale.size * self.loss.n_scores + self.fit_intercept * self.loss.n_intercepts

    def seen(self, part: Rows) -> Rows:
        """The same rows with this problem's labels."""
        return (
            part
            if self.alone is None
            else part.with_response(part.response.against_rest(self.alone))
        )

    def gradients(self, part: Rows, which: Array, rows: Array) -> Array:
        """The gradients of some margins, each of length 1 (or 0)."""
        pulls = (np.arange(self.loss.n_intercepts)[:, None] == which).astype(np.float64)
        pulls = margins.on_scores(self.loss, pulls, part.response.labels[rows])
        values = margins.centred(part, rows, self.frame) / self.scale
        found = margins.on_params(self.loss, values, pulls, self.fit_intercept)
        found /= np.linalg.norm(found, axis=1, keepdims=True) + 1e-300
        return found

    def step(self, objective: Objective, direction: Array) -> Array:
        step, at = np.zeros(objective.size), objective.positions(self.frame.columns)
        step[at if self.alone is None else at[self.alone :: objective.loss.n_scores]] = direction
        objective.coef(step)[self.frame.columns] /= self.scale[:, None]
        return step

    def along(self, objective: Objective, direction: Array) -> tuple[Array, Array]:
        """This problem's coefficients and intercepts, in the columns' own units."""
        coef, intercept = objective.unpack(self.step(objective, direction))
        if self.alone is None:
            return coef, intercept
        return coef[:, [self.alone]], intercept[[self.alone]]


class Findings(NamedTuple):
    """What a direction does to the margins of some rows."""

    wanted: Array  # gradients of margins that should join the working set
    n_risen: int
    least: float

    def merge(self, other: "Findings") -> "Findings":
        wanted = np.vstack([self.wanted, other.wanted])
        return Findings(wanted, self.n_risen + other.n_risen, min(self.least, other.least))


Worst = Callable[[Array, float, bool], Findings]  # `_worst` on all rows, from `direction` on


def rises(part: Rows, loss: Loss, along: tuple[Array, Array], rows: slice) -> Array:
    """How far coefficients and intercepts move each margin; 0 in rows that have no weight."""
    coef, intercept = along
    scores = part.scores(coef, rows)
    moved = margins.margins(loss, scores + intercept[:, None], part.response.labels[rows])
    return moved * (part.response.weights[rows] > 0) if part.response.weights.size else moved


def _worst(
    part: Rows, space: Space, along: tuple[Array, Array], direction: Array,
    slack: float, either_way: bool,
) -> Findings:  # fmt: skip
    """The margins that fall furthest along a direction or, if `either_way`, that move most."""
    part = space.seen(part)
    room, count, least = _MARGINS_A_PARAMETER * direction.size + 20, 0, np.inf
    worst = np.empty((4, 0))
    for rows in margins.slabs(part.n_rows, space.loss.n_intercepts):
        moved = rises(part, space.loss, along, rows)
        gained = margins.gains(space.loss, moved, part.response.labels[rows])
        risen = gained[gained > CLEAR * slack]
        count, least = count + risen.size, risen.min(initial=least)
        falls = -np.abs(moved) if either_way else gained
        which, at = np.nonzero(falls < -slack)
        # Of a two-sided margin that rose, it is the other side that fell.
        side = np.where(gained[which, at] == moved[which, at], 1.0, -1.0)
        worst = np.hstack([worst, [falls[which, at], which, at + rows.start, side]])
        if worst.shape[1] > room:
            worst = worst[:, np.argpartition(worst[0], room)[:room]]
    if not worst.size:
        return Findings(np.empty((0, direction.size)), count, least)
    found = space.gradients(part, worst[1].astype(np.intp), worst[2].astype(np.intp))
    found *= worst[3][:, None]
    return Findings(found[np.abs(found @ direction) > slack], count, least)


def _spanning(worst: Worst, size: int, random: np.random.Generator) -> tuple[Array, Array]:
    """The whitened gradients of some margins that span all the others, and the whitening basis."""
    batches, triangle = [np.empty((0, size))], np.zeros((size, size))
    strength, axes = np.zeros(size), np.eye(size)
    for _ in range(_MOST_ROUNDS):
        probe = random.normal(size=size) / np.maximum(strength, _NULL)
        batches.append(worst(probe @ axes, _OUTSIDE, True).wanted)
        if not len(batches[-1]):
            break
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, batches[-1]]), mode="r"))
        _, strength, axes = np.linalg.svd(triangle)
    strength /= np.sqrt(max(sum(map(len, batches)), 1))
    real = strength > _NULL
    basis = axes[real].T / np.maximum(strength[real], _FAINT)
    batches = [batches.pop() @ basis for _ in range(len(batches))]  # frees each as it goes
    return np.vstack(batches), basis


def _inside(worst: Worst, size: int) -> tuple[Array, float]:
    """A direction that raises every margin that can rise, and how far a tie may fall along it."""
    random = np.random.default_rng(0)
    A, basis = _spanning(worst, size, random)
    projection, total, slack = Projection(A.shape[1]), np.zeros(A.shape[1]), 0.0
    level, target = np.ones(len(A), bool), random.uniform(1, 2, len(A)) @ A
    for _ in range(_MOST_ROUNDS):
        if not level.any():
            break
        direction = projection.of(target, A)
        if np.linalg.norm(direction) <= CLEAR * TIE:  # it is at least any level margin's rise
            break
        direction = projection.levelled(direction, A)
        direction = direction / np.linalg.norm(direction)
        moved = A @ direction
        risen = level & (moved > CLEAR * TIE)
        if moved.min() < -TIE or not risen.any():
            break
        fallen = worst(basis @ direction, TIE, False).wanted @ basis
        fallen = fallen[fallen @ direction < -TIE]
        if len(fallen):
            A.resize((len(A) + len(fallen), A.shape[1]), refcheck=False)  # a copy would double it
            A[-len(fallen) :], level = fallen, np.append(level, fallen @ total <= CLEAR * slack)
        else:  # a projection lies on the cone's edge, so aim again at what it left level
            total, slack, level = total + direction, slack + TIE, level & ~risen
            target = (level * random.uniform(1, 2, len(A))) @ A
    return basis @ total, slack


def _scales(objective: Objective, frame: Frame) -> Array:
    """The median deviation that is not 0, which neither outliers nor rare values can sway."""
    part = objective.source.local()
    rows = (
        np.flatnonzero(part.response.weights)
        if part.response.weights.size
        else np.arange(part.n_rows)
    )
    rows = rows[:: 1 + rows.size * frame.columns.size // _SCALE_VALUES]
    sizes = np.sort(np.abs(margins.centred(part, rows, frame)), axis=0)
    middle = (rows.size + (sizes == 0).sum(axis=0)) // 2
    usual = sizes[np.minimum(middle, rows.size - 1), np.arange(middle.size)]
    usual = np.where(usual > 0, usual, objective.survey.moments.max_abs[frame.columns])
    return np.maximum(usual, np.abs(frame.centre))


def _search(objective: Objective, space: Space) -> Direction | None:
    def worst(direction: Array, slack: float, either_way: bool) -> Findings:
        along = space.along(objective, direction)
        return objective.source.gather(
            _worst, space, along, direction, slack, either_way, merge=Findings.merge
        )

    direction, slack = _inside(worst, space.size)
    if not slack or not (found := worst(direction, slack, False)).n_risen:
        return None
    return Direction(space.step(objective, direction) / found.least, found.n_risen)


def search(objective: Objective, columns: Array, classes: Array | None = None) -> Direction | None:
    """A direction in these columns and the intercepts that raises all the margins that one can.

    One-vs-rest is searched a class at a time. Given `classes`, only those are, and under softmax
    too, which finds only the classes that are separated from all the rest.
    """
    frame, loss = objective.frame(columns), objective.loss
    space = Space(loss, frame, _scales(objective, frame), objective.fit_intercept)
    if loss.n_scores == 1 or (loss.couples_classes and classes is None):
        return _search(objective, space)
    each_class = range(loss.n_scores) if classes is None else classes.tolist()
    spaces = (space._replace(loss=Loss(2), alone=k) for k in each_class)
    found = [each for space in spaces if (each := _search(objective, space))]
    if not found:
        return None
    return Direction(np.sum([each.step for each in found], 0), sum(each.n_risen for each in found))
