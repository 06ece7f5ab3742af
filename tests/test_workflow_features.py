"""Preprocessing, coefficients in the columns' own units, metrics and CSV output."""

import io
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics as oracle
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import PolynomialFeatures

from fastlogreg.tables import matrix
from fastlogreg.tables.dataset import Dataset
from fastlogreg.tables.features import Preprocessor
from fastlogreg.workflow import metrics
from fastlogreg.workflow.output import atomic_write, check_outputs, write_csv


def dataset(**columns):
    return Dataset(pd.DataFrame(columns))


def test_gaps_and_categories_are_learned_from_the_given_rows_alone():
    data = dataset(x=[1, 3, np.nan, 100], c=pd.Categorical(["a", "b", None, "new"]), same=1.0)
    preprocessor = Preprocessor.fit(data.take(np.arange(3)))
    assert preprocessor.names == ["x", "x missing", "c=a", "c=b", "c missing"]
    surprises = Counter()
    assert preprocessor.transform(data, surprises).tolist() == [
        [-1, 0, 1, 0, 0],
        [1, 0, 0, 1, 0],
        [0, 1, 0, 0, 1],
        [98, 0, 0, 0, 0],
    ]
    assert surprises == {("c", "new"): 1}


def test_a_sample_may_declare_the_categories_of_the_whole():
    sample = dataset(c=pd.Categorical(["a", "b"], ["a", "b", "rare"]))
    assert Preprocessor.fit(sample, exact=True, reference=True).names == ["c=b", "c=rare"]


def test_many_categories_are_sparse_with_the_same_values(monkeypatch):
    data = dataset(x=np.arange(600.0), c=pd.Categorical([f"k{at % 300}" for at in range(600)]))
    preprocessor = Preprocessor.fit(data)
    X = preprocessor.transform(data)
    monkeypatch.setattr(matrix, "DENSE_WIDTH", 1000)
    assert sparse.issparse(X)
    np.testing.assert_array_equal(X.toarray(), preprocessor.transform(data))


def test_text_is_scikit_learns_tf_idf():
    texts = ["Free prize now", "see you now", "prize, prize!"]
    data = dataset(note=texts)
    expected = TfidfVectorizer().fit_transform(texts).toarray()
    np.testing.assert_allclose(Preprocessor.fit(data).transform(data), expected)


@pytest.mark.parametrize("degree", [1, 2, 4])
def test_own_units_give_the_same_scores_from_the_raw_columns(degree):
    rng = np.random.default_rng(0)
    raw = rng.normal([5, -30], [2, 10], (50, 2))
    data = dataset(a=raw[:, 0], b=raw[:, 1])
    preprocessor = Preprocessor.fit(data, degree=degree)
    powers = PolynomialFeatures(degree, include_bias=False).fit(raw)
    names = [name.replace(" ", "*") for name in powers.get_feature_names_out(["a", "b"])]
    assert preprocessor.names == names
    coef = rng.normal(size=(3, len(names)))
    own, shift = preprocessor.in_own_units(coef)
    scores = preprocessor.transform(data) @ coef.T
    np.testing.assert_allclose(powers.transform(raw) @ own.T + shift, scores, atol=1e-8)


@pytest.mark.parametrize("degree", [1, 3])
def test_the_printed_weights_give_the_scores_with_gaps_taken_as_zero(degree):
    rng = np.random.default_rng(0)
    raw = pd.DataFrame(rng.normal([5, -30, 2], [2, 10, 1], (60, 3)), columns=["a", "b", "c"])
    raw[["a", "b"]] = raw[["a", "b"]].mask(rng.random((60, 2)) < 0.4)
    preprocessor = Preprocessor.fit(Dataset(raw), degree=degree)
    coef = rng.normal(size=(1, len(preprocessor.names)))
    own, shift = preprocessor.in_own_units(coef)
    known = pd.concat([raw.fillna(0), raw.isna().add_suffix("_missing").astype(float)], axis=1)
    scores = shift[0] + sum(
        weight * known.eval(name.replace(" ", "_").replace("^", "**"))
        for name, weight in preprocessor.with_gaps_as_zero(own)[0].items()
    )
    np.testing.assert_allclose(scores, preprocessor.transform(Dataset(raw)) @ coef[0], atol=1e-8)


def test_a_degree_beyond_memory_is_refused(monkeypatch):
    monkeypatch.setattr("fastlogreg.limits.available_memory", lambda: 10**8)
    numbers = np.arange(200_000.0)
    with pytest.raises(ValueError, match=r"`degree=9` .* 54 features"):
        Preprocessor.fit(dataset(a=numbers, b=numbers % 7), degree=9)


@pytest.mark.parametrize(("count", "positive"), [(2, 1), (2, 0), (4, None), (4, 2)])
def test_metrics_agree_with_scikit_learn(count, positive):
    rng = np.random.default_rng(1)
    y, weights = rng.integers(count, size=200), rng.uniform(size=200)
    probabilities = rng.dirichlet(np.ones(count), 200)
    predicted = probabilities.argmax(axis=1)
    confusion = metrics.confusion_matrix(y, predicted, weights, count)
    found = metrics.accuracy(confusion) | metrics.rates(confusion, positive)
    found["roc_auc"] = metrics.roc_auc(y, probabilities, weights, positive)
    found["log_loss"] = metrics.log_loss(y, probabilities, weights)
    chosen = list(range(count)) if positive is None else [positive]
    weighted = {"sample_weight": weights}
    precision, recall, f1, _ = oracle.precision_recall_fscore_support(
        y, predicted, labels=chosen, average="macro", **weighted
    )
    specificity = [oracle.recall_score(y != k, predicted != k, **weighted) for k in chosen]
    areas = oracle.roc_auc_score(np.eye(count)[y], probabilities, average=None, **weighted)
    expected = {
        "accuracy": oracle.accuracy_score(y, predicted, **weighted),
        "baseline": max(weights[y == k].sum() for k in range(count)) / weights.sum(),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "false_positive_rate": 1 - np.mean(specificity),
        "roc_auc": areas[chosen].mean(),
        "log_loss": oracle.log_loss(y, probabilities, **weighted),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_undefined_metrics_are_none():
    zeros = np.zeros(3, int)
    confusion = metrics.confusion_matrix(zeros, zeros, None, 2)
    assert confusion.tolist() == [[3, 0], [0, 0]]
    assert [metrics.rates(confusion, 1)[name] for name in ("precision", "recall")] == [None] * 2
    assert metrics.roc_auc(zeros, np.tile([0.9, 0.1], (3, 1)), None, 1) is None


def test_csv_output_has_no_formulas_and_keeps_plain_numbers():
    cells = ["=1+1", "@SUM(A1)", "-2+3", " =x", "-1", "+1", "007", "-1.5e3", "-", "a,b"]
    write_csv([pd.DataFrame({"=name": cells})], out := io.StringIO())
    assert out.getvalue().splitlines() == [
        *("'=name", "'=1+1", "'@SUM(A1)", "'-2+3", "' =x"),
        *("-1", "+1", "007", "-1.5e3", "-", '"a,b"'),
    ]


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_write(path) as file:
        file.write(str(1 / 0))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process with no signal")
def test_a_terminated_write_leaves_the_old_file_and_no_other(tmp_path):
    (path := tmp_path / "out").write_text("old")
    script = (
        "import signal, sys; from fastlogreg.workflow.output import atomic_write\n"
        "with atomic_write(sys.argv[1]): signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
    before = signal.getsignal(signal.SIGTERM)
    with atomic_write(path) as file:
        file.write("new")
    assert (path.read_text(), signal.getsignal(signal.SIGTERM)) == ("new", before)


def test_an_input_under_another_name_is_no_output(tmp_path):
    (path := tmp_path / "data.csv").write_text("x")
    (link := tmp_path / "link").symlink_to(path)
    with pytest.raises(ValueError, match="already an input"):
        check_outputs([link], [path])
