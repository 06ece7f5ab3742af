"""Each route of "auto", chosen by name and judged by an independent solve."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem, minimum
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from solving import assert_model_proved, assert_proved, assert_solved_by, extras, solve

from fastlogreg import LogisticRegression, LogisticRegressionCV, SeparationWarning
from fastlogreg.benchmark.synthetic import Synthetic
from fastlogreg.kernels import newton
from fastlogreg.solvers.pairs import Pairs
from fastlogreg.solvers.screening import greatest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error", "ignore:'C' was deprecated")]
EXTRAS = [None, "weights", "offset", "no intercept"]


@pytest.mark.parametrize("extra", [None, "weights", "no intercept"])
@pytest.mark.parametrize(
    ("kind", "l1_ratio"), [("binary", 0), ("binary", 1), ("ovr", 0.5), ("softmax", 0)]
)
@pytest.mark.parametrize("route", ["compiled Newton", "Newton"])
def test_small_problems_reach_rounding_error(draw, route, kind, l1_ratio, extra):
    X, y = draw(200, 14, 2 if kind == "binary" else 3, raw=extra != "no intercept")
    problem = Problem(X, y, kind, l1_ratio=l1_ratio, **extras(extra, *X.shape))
    result = assert_solved_by(route, problem)
    assert result.history[-1] <= minimum(problem) * (1 + 1e-12)


def test_a_small_fit_does_not_vouch_for_a_quasi_separated_optimum(draw):
    X, y = draw(200, 3)
    X[:, 0] = 0
    X[np.flatnonzero(y)[:2], 0] = 1
    with pytest.warns(SeparationWarning):
        LogisticRegression(C=np.inf).fit(X, y)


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


@pytest.mark.parametrize("extra", [None, "weights", "no intercept"])
@pytest.mark.parametrize("kind", ["binary", "ovr", "softmax"])
def test_text_in_the_dual(kind, extra):
    X, y = Synthetic(400, 300, 2 if kind == "binary" else 3, text=True)()
    order = np.argsort(y, kind="stable")
    problem = Problem(X[order].toarray(), y[order], kind, **extras(extra, *X.shape))
    assert_solved_by("dual coordinate ascent", problem, sp.csr_array)


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("unit_rows", [False, True])
def test_long_dense_rows_in_the_dual(unit_rows, extra):
    X, y = Synthetic(*((300, 220) if unit_rows else (170, 450)), correlation=0.5)()
    X = X / np.linalg.norm(X, axis=1, keepdims=True) if unit_rows else X
    problem = Problem(X if extra == "no intercept" else X + 5, y, **extras(extra, *X.shape))
    assert_solved_by("dual coordinate ascent", problem, np.asfortranarray)


def test_the_dual_hands_an_outlier_on_and_hides_no_nan():
    X, y = Synthetic(170, 450, correlation=0.5)()
    X[0, 3] = 1e7
    assert_model_proved(Problem(X, y), LogisticRegression().fit(X, y))
    X[0, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 0, column 3"):
        LogisticRegression().fit(X, y)


def test_a_warm_start_is_kept_where_the_dual_gives_up():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 800)) + random.normal(size=(500, 8)) @ random.normal(size=(8, 800))
    y = X @ random.normal(size=800) / 10 + random.logistic(size=500) > 0
    model = LogisticRegression(max_iter=5, warm_start=True)
    with pytest.warns(ConvergenceWarning):
        costs = [model.fit(X, y).cost_history_[-1] for _ in range(20)]
    assert costs[-1] == pytest.approx(LogisticRegression().fit(X, y).cost_history_[-1], rel=2e-6)


def test_wide_sparse_rows_with_no_values():
    model = LogisticRegression().fit(sp.csr_array((2_000, 1_600)), np.arange(2_000) % 4 == 0)
    assert not model.coef_.any()
    assert_allclose(model.intercept_, -np.log(3))


def test_raw_word_counts():
    X, y = Synthetic(1_500, 4_000, text=True)()
    X.data = np.ceil(np.random.default_rng(0).pareto(1.5, X.nnz))
    model, problem = LogisticRegression().fit(X, y), Problem(X.toarray(), y)
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y)
    gap = problem.value_of(model) - problem.value_of(theirs)
    assert gap <= model.optimality_gap_ <= 1e-6 * problem.value_of(theirs)


@pytest.mark.parametrize("twins", [False, True])
@pytest.mark.parametrize("kind", ["binary", "softmax"])
def test_few_rows_in_their_span(kind, twins):
    X, y = Synthetic(40, 200, 2 if kind == "binary" else 3)()
    if twins:  # the rows' products are then singular
        X[1] = X[0]
    assert_solved_by("row space", Problem(X, y, kind, factors=np.append(0, np.ones(199))))


@pytest.mark.parametrize("extra", [*EXTRAS, "free columns"])
@pytest.mark.parametrize(("l1_ratio", "store"), [(1, np.asarray), (0.5, np.asfortranarray)])
def test_short_wide_l1_by_working_sets(l1_ratio, store, extra):
    X, y = Synthetic(80, 400, informative=0.02, raw=extra == "weights")()
    problem = Problem(X, y, C=0.5, l1_ratio=l1_ratio, **extras(extra, *X.shape))
    assert_solved_by("working sets", problem, store)


@pytest.mark.parametrize(("classes", "extra"), [(2, "weights"), (2, "offset"), (3, None)])
def test_tall_l1_by_working_sets_that_start_on_a_sample(classes, extra):
    X, y = Synthetic(9_000, 130, classes, informative=0.05)()
    problem = Problem(X, y, "softmax", 0.005, 0.9, **extras(extra, *X.shape))
    assert (np.diff(assert_solved_by("working sets", problem).history) <= 0).all()


def test_short_wide_l1_keeps_to_max_iter_and_finds_a_nan():
    X, y = Synthetic(80, 400, informative=0.02)()
    for max_iter in (0, 1, 3):
        with pytest.warns(match="Raise `max_iter`"):
            assert LogisticRegression(l1_ratio=1, max_iter=max_iter).fit(X, y).n_iter_ <= max_iter
    X[1, 399] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1, column 399"):
        LogisticRegression(l1_ratio=1).fit(X, y)


def test_a_huge_value_is_located_from_within_a_working_set():
    X, y = Synthetic(200, 1_000)()
    X[7, 777] = 1e200
    with pytest.raises(ValueError, match="in column 777"):
        LogisticRegression(l1_ratio=1, C=0.2).fit(X, y)


def test_the_greatest_ratios_include_every_violator():
    ratios = np.random.default_rng(0).lognormal(-2, 1.5, 3_000)
    ratios[:40], ratios[40:45], ratios[-5:] = 1.0, 0.0, (np.inf, 1e300, 1 + 1e-15, 2, 9)
    violators = np.flatnonzero(ratios > 1)
    assert_array_equal(greatest(ratios, violators.size), violators)
    assert_array_equal(greatest(ratios, 1), [2_995])
    assert_array_equal(greatest(ratios, 4_000), np.arange(3_000))
    chosen = greatest(ratios, 100)
    assert np.delete(ratios, chosen).max() < 1.04 * ratios[chosen].min()


@pytest.mark.parametrize("extra", [None, "weights", "no intercept"])
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_steps_that_use_no_hessian(l1_ratio, extra):
    X, y = Synthetic(300, 200, informative=0.1)()
    problem = Problem(X, y, C=0.3, l1_ratio=l1_ratio, **extras(extra, *X.shape))
    assert_solved_by("Newton", problem, hessians=False)


def test_an_elastic_net_on_columns_that_are_nearly_one():
    random = np.random.default_rng(10)
    X = random.normal(size=(300, 600)) + 5 * random.normal(size=(300, 1))
    problem = Problem(X, random.integers(0, 2, 300), l1_ratio=0.5)
    result, value = solve(problem)
    assert_proved(problem, value, result.gap)


@pytest.mark.parametrize("extra", [*EXTRAS, "sorted", "outlier"])
def test_tall_data_takes_few_passes(extra):
    X, y = Synthetic(100_000, 20)()
    weights = offset = None
    if extra == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif extra == "outlier":
        X[70_001:70_003], y[70_001:70_003] = 1e7 * np.eye(20)[3], (0, 1)
    given = extras(extra, *X.shape) if extra in EXTRAS else {}
    weights, offset = given.get("weights"), given.get("offset")
    model = LogisticRegression(fit_intercept=extra != "no intercept").fit(X, y, weights, offset)
    assert_model_proved(Problem(X, y, **given), model)
    assert model.n_passes_ <= 5 or extra == "outlier"


def test_an_offset_does_not_slow_a_wide_fit():
    random = np.random.default_rng(0)
    X = random.normal(size=(3_000, 700))
    y = X[:, :3].sum(axis=1) + random.logistic(size=3_000) > 0
    plain = LogisticRegression(C=0.1).fit(X, y)
    shifted = LogisticRegression(C=0.1).fit(X, y, offset=random.normal(size=3_000))
    assert shifted.n_iter_[0] < 2 * plain.n_iter_[0]


@pytest.mark.parametrize("flaw", [None, "rare levels", "twins but in one fold"])
def test_no_fold_learns_from_another(draw, flaw):
    X, y = draw(30_000, 20)
    if flaw == "rare levels":
        X[:, 5:] = np.eye(30_000, 15)[np.random.default_rng(0).permutation(30_000)]
    elif flaw:
        X[:20_000, 0] = X[:20_000, 1]
    folds = [(np.setdiff1d(range(30_000), test), test) for test in np.arange(30_000).reshape(3, -1)]
    model = LogisticRegressionCV(Cs=[0.01, 1, 1e4], cv=folds).fit(X, y)
    for path, (train, _) in zip(model.coefs_paths_[:, 0, :, 0], folds, strict=True):
        theirs = linear_model.LogisticRegression(C=1e4, solver="newton-cholesky", tol=1e-10)
        expected = theirs.fit(X[train], y[train]).coef_[0]
        unseen = ~X[train].any(axis=0)
        assert_array_equal(path[-1, :-1][unseen], 0)
        common = slice(5 if flaw == "rare levels" else 20)
        assert_allclose(path[-1, common], expected[common], atol=3e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_each_fit_of_a_fold_is_proved(draw, l1_ratio):
    X, y = draw(30_000, 20)
    folds = [(np.setdiff1d(range(30_000), test), test) for test in np.arange(30_000).reshape(3, -1)]
    model = LogisticRegressionCV(Cs=[1, np.inf, 1e-4, 0.01], l1_ratios=[l1_ratio], cv=folds).fit(
        X, y
    )
    train, test = folds[-1]
    last = (each[-1, 0] for each in (model.coefs_paths_, model.scores_, model.optimality_gaps_))
    for C, fit, score, gap in zip(model.Cs_, *last, strict=True):
        problem = Problem(X[train], y[train], C=C, l1_ratio=l1_ratio)
        assert_proved(problem, problem.value(fit.T[:-1], fit.T[-1]), gap)
        scores = X[test] @ fit[0, :-1] + fit[0, -1]
        assert_allclose(-score, np.logaddexp(0, (1 - 2 * y[test]) * scores).mean(), rtol=1e-10)


@pytest.mark.parametrize("free", [None, [True, False, True, True, False, True]])
def test_pairs_give_the_bfgs_inverse(monkeypatch, free):
    monkeypatch.setattr(Pairs, "_made_conjugate", lambda _, moved, change: moved @ change)
    random, pairs, kept = np.random.default_rng(0), Pairs(6, beside_hessian=True), []
    for _ in range(9):  # more than it holds
        moved = random.uniform(1, 2, 6) * random.choice([-1, 1], 6)
        kept.append((moved, moved * random.uniform(1, 9, 6)))
        pairs.add(*map(np.copy, kept[-1]))
    mask = np.array(free or [True] * 6)
    kept = [(moved * mask, change * mask) for moved, change in kept[-6:]]
    inverse = np.diag(mask * np.dot(*kept[-1]) / np.dot(kept[-1][1], kept[-1][1]))
    for moved, change in kept:
        update = np.eye(6) - np.outer(moved, change) / (moved @ change)
        inverse = update @ inverse @ update.T + np.outer(moved, moved) / (moved @ change)
    gradient = random.normal(size=6)
    pairs = pairs.among(mask) if free else pairs
    assert_allclose(
        mask * pairs.solve(gradient * mask, lambda v: v * mask), inverse @ gradient, atol=1e-12
    )


def test_a_wide_elastic_net_keeps_to_its_memory():
    random, shape = np.random.default_rng(0), (20_000, 600_000)
    columns, indptr = random.integers(shape[1], size=1_200_000), np.arange(0, 1_200_001, 60)
    X, y = sp.csr_array((np.ones(1_200_000), columns, indptr), shape), np.arange(20_000) % 2
    model = LogisticRegression(C=10, l1_ratio=0.02)
    model.fit(X, y)  # compiling takes memory too
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * model.coef_.nbytes
