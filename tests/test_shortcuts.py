"""Ways of saving passes on tall and on wide data. Each must be taken, and must change no answer."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem, minimum

from fastlogreg import LogisticRegression, LogisticRegressionCV
from fastlogreg.benchmark.synthetic import Synthetic
from fastlogreg.estimators import path
from fastlogreg.estimators.data import training_data
from fastlogreg.kernels import newton
from fastlogreg.kernels.origin import uncentre
from fastlogreg.losses import Loss
from fastlogreg.solvers import auto, in_parts, working_sets
from fastlogreg.solvers.screening import strongest
from fastlogreg.sources import survey

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def spy(monkeypatch):
    """Lists what a function returns."""

    def spy(module, name):
        original, returned = getattr(module, name), []
        monkeypatch.setattr(module, name, lambda *a: returned.append(original(*a)) or returned[-1])
        return returned

    return spy


def assert_optimal(X, y, extra=None, **options):
    random = np.random.default_rng(1)
    weights = random.integers(0, 4, len(y)) * 1.0 if extra == "weights" else np.ones(len(y))
    offset = random.normal(size=len(y)) if extra == "offset" else None
    factors = np.where(np.arange(X.shape[1]) < 2 * (extra == "free columns"), 0.0, 1.0)
    model = LogisticRegression(fit_intercept=extra != "no intercept", penalty_factor=factors)
    model.set_params(**options).fit(X, y, weights if extra == "weights" else None, offset)
    problem = Problem(
        X, y, "softmax", model.C, model.l1_ratio, weights, factors,
        0.0 if offset is None else offset, model.fit_intercept,
    )  # fmt: skip
    value, least = problem.value_of(model), minimum(problem)
    assert value - least <= problem.allowed(least)
    assert_allclose(model.cost_history_[-1] * weights.sum(), value, rtol=1e-9)
    return model


def test_parts_of_the_rows_sum_to_each_models_pass(draw):
    X, y = draw(5_003, 7)
    source, random = training_data(X, y).source, np.random.default_rng(0)
    fits = [(random.normal(size=(7, 1)), random.normal(size=1)) for _ in range(4)]
    first, rest = (source.evaluate_each(fits, parts) for parts in ((0, 5), (5, 16)))
    for fit, one, other in zip(fits, first, rest, strict=True):
        for whole, *halves in zip(source.evaluate(Loss(2), *fit), one, other, strict=True):
            assert_allclose(sum(halves), whole, rtol=1e-11)


@pytest.mark.parametrize("extra", [None, "weights", "offset", "no intercept"])
def test_a_first_pass_in_parts(monkeypatch, spy, extra):
    monkeypatch.setattr(survey, "_LARGE", 2_000_000)
    X, y = Synthetic(150_000, 40)()
    starts = spy(auto, "start_in_parts")
    assert assert_optimal(X, y, extra).n_passes_ <= 4
    assert starts[-1] is not None


def test_a_corrected_step_gains_more_than_a_plain_one(monkeypatch):
    monkeypatch.setattr(survey, "_LARGE", 2_000_000)
    monkeypatch.setattr(in_parts, "_LEFT", 16)
    original, values = in_parts._corrected, []

    def corrected(objective, source, hessian, point, step):
        end = original(objective, source, hessian, point, step)
        values.extend(objective.evaluate(each).value for each in (point.params + step, end))
        return end

    monkeypatch.setattr(in_parts, "_corrected", corrected)
    X, y = Synthetic(150_000, 40)()
    LogisticRegression().fit(X, y)
    least = minimum(Problem(X, y))
    assert values[1] - least < (values[0] - least) / 2


@pytest.mark.parametrize("flaw", ["sorted", "outlier"])
def test_parts_are_fair_to_sorted_rows_and_given_up_at_an_outlier(monkeypatch, spy, flaw):
    monkeypatch.setattr(survey, "_LARGE", 2_000_000)
    X, y = Synthetic(150_000, 40)()
    if flaw == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    else:
        X[70_001:70_003], y[70_001:70_003] = 1e7 * np.eye(40)[3], (0, 1)
    streams = spy(in_parts, "_stream")
    assert_optimal(X, y)
    assert (streams[-1] is None) == (flaw == "outlier")


@pytest.mark.parametrize("extra", [None, "weights", "offset", "no intercept", "free columns"])
@pytest.mark.parametrize(("l1_ratio", "order"), [(1, "C"), (0.5, "F")])
def test_short_wide_l1_is_solved_in_one_kernel(spy, l1_ratio, order, extra):
    X, y = Synthetic(80, 400, informative=0.02, raw=extra == "weights")()
    results = spy(auto, "solve_short")
    assert_optimal(np.asarray(X, order=order), y, extra, l1_ratio=l1_ratio, C=0.5)
    assert results[0].converged


@pytest.mark.parametrize(
    ("shape", "kind"), [((200, 9, 3), "ovr"), ((200, 9, 3), "auto"), ((60, 400), "auto")]
)
def test_newton_reads_no_scratch_that_it_has_not_written(monkeypatch, shape, kind):
    (X, y), room_for = Synthetic(*shape)(), newton.room_for
    model = LogisticRegression(l1_ratio=float(len(shape) == 2), multi_class=kind)
    fits = []
    for junk in (0.0, np.nan):
        monkeypatch.setattr(newton, "room_for", lambda *a, j=junk: np.full_like(room_for(*a), j))
        fits.append(model.fit(X, y).coef_)
    assert_array_equal(*fits)


def test_a_set_that_outgrows_the_kernel_is_finished_without_it(spy):
    X, y = Synthetic(900, 400, informative=0.5, correlation=0.2)()
    results = spy(auto, "solve_short")
    model = assert_optimal(X, y, l1_ratio=1, C=0.3)
    assert not results[0].converged
    assert (np.diff(model.cost_history_) <= 0).all()


def test_short_wide_l1_keeps_to_max_iter_and_finds_a_nan():
    X, y = Synthetic(80, 400, informative=0.02)()
    for max_iter in (0, 1, 3):
        with pytest.warns(match="Raise max_iter"):
            assert LogisticRegression(l1_ratio=1, max_iter=max_iter).fit(X, y).n_iter_ <= max_iter
    X[1, 399] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1, column 399"):
        LogisticRegression(l1_ratio=1).fit(X, y)


@pytest.mark.parametrize(("classes", "extra"), [(2, "weights"), (2, "offset"), (3, None)])
def test_rough_rounds_on_a_tilted_sample(spy, classes, extra):
    X, y = Synthetic(7_000, 300, classes, informative=0.03)()
    points = spy(working_sets, "on_sample")
    model = assert_optimal(X, y, extra, l1_ratio=0.9, C=0.01)
    assert any(points)
    assert (np.diff(model.cost_history_) <= 0).all()


def test_the_strongest_columns_include_all_that_want_in():
    pressures = np.random.default_rng(0).lognormal(-2, 1.5, 3_000)
    pressures[:40], pressures[40:45], pressures[-5:] = 1.0, 0.0, (np.inf, 1e300, 1 + 1e-15, 2, 9)
    wanting = np.flatnonzero(pressures > 1)
    assert_array_equal(strongest(pressures, wanting.size), wanting)
    assert_array_equal(strongest(pressures, 1), [2_995])
    assert_array_equal(strongest(pressures, 4_000), np.arange(3_000))
    chosen = strongest(pressures, 100)
    assert np.delete(pressures, chosen).max() < 1.04 * pressures[chosen].min()


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_fits_of_a_fold_share_their_passes(monkeypatch, spy, draw, l1_ratio):
    X, y = draw(30_000, 20)
    folds = [(np.setdiff1d(range(30_000), test), test) for test in np.arange(30_000).reshape(3, -1)]
    monkeypatch.setattr(path, "_TOGETHER", 2)
    shared, Cs = spy(path, "minimise_together"), [1, np.inf, 1e-4, 0.01]
    model = LogisticRegressionCV(Cs=Cs, l1_ratios=[l1_ratio], cv=folds).fit(X, y)
    assert [len(results) for results in shared] == [2, 1, 2, 1]
    train, test = folds[-1]
    fits, logged = model.coefs_paths_[-1, 0], model.scores_[-1, 0]
    for C, fit, score in zip(model.Cs_, fits, logged, strict=True):
        problem = Problem(X[train], y[train], C=C, l1_ratio=l1_ratio)
        least = minimum(problem)
        assert problem.value(fit.T[:-1], fit.T[-1]) - least <= problem.allowed(least)
        scores = X[test] @ fit[0, :-1] + fit[0, -1]
        assert_allclose(-score, np.logaddexp(0, (1 - 2 * y[test]) * scores).mean(), rtol=1e-10)


def test_intercepts_keep_their_digits_where_far_columns_cancel():
    random, out = np.random.default_rng(0), np.empty(2)
    centre, coef = 1e12 + random.normal(size=30), random.normal(size=(30, 2))
    coef -= coef.mean(axis=0)
    uncentre(centre, coef, np.array([0.25, -3.0]), out)
    pulls = [sum(Fraction(a) * Fraction(b) for a, b in zip(centre, c, strict=True)) for c in coef.T]
    assert_allclose(out, [float(Fraction(0.25) - pulls[0]), float(-3 - pulls[1])], rtol=1e-14)


@pytest.mark.parametrize("extra", [None, "weights", "offset", "no intercept"])
@pytest.mark.parametrize("unit_rows", [False, True])
def test_long_dense_rows_are_solved_in_the_dual(spy, unit_rows, extra):
    X, y = Synthetic(*((300, 220) if unit_rows else (170, 450)), correlation=0.5)()
    X = X / np.linalg.norm(X, axis=1, keepdims=True) if unit_rows else X
    found = spy(auto, "solve_dual")
    assert_optimal(np.asfortranarray(X + 5 * (extra != "no intercept")), y, extra)
    assert isinstance(found[-1], auto.Result)


def test_the_dual_gives_up_on_an_outlier_and_hides_no_nan(spy):
    X, y = Synthetic(170, 450, correlation=0.5)()
    X[0, 3], found = 1e7, spy(auto, "solve_dual")
    assert_optimal(X, y)
    assert isinstance(found[0], auto.Point)
    X[0, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 0, column 3"):
        LogisticRegression().fit(X, y)


def test_an_offset_does_not_slow_a_wide_fit():
    random = np.random.default_rng(0)
    X = random.normal(size=(3_000, 700))
    y = X[:, :3].sum(axis=1) + random.logistic(size=3_000) > 0
    plain = LogisticRegression(C=0.1).fit(X, y)
    assert assert_optimal(X, y, "offset", C=0.1).n_iter_[0] < 2 * plain.n_iter_[0]
