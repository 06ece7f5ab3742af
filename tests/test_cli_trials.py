"""A target of successes among trials, in `train`, `evaluate`, `predict` and `summary`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from commands import facts, run

import fastlogreg

TABLE = pd.DataFrame(
    {
        "dose": [0.5, 1.0, 1.5, 2.5, 3.0, 4.5, 5.0, 7.0],
        "n": [40, 55, 30, 60, 45, 50, 35, 25],
        "dead": [0, 9, 4, 27, 20, 41, 27, 25],
    }
)
EXPANDED = pd.DataFrame(
    [(dose, int(at < dead)) for dose, n, dead in TABLE.itertuples(False) for at in range(n)],
    columns=["dose", "dead"],
)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    EXPANDED.to_csv("expanded.csv", index=False)


@pytest.mark.parametrize("source", ["table.csv", "parts"])
def test_training_on_trials_is_training_on_a_row_for_each(source):
    Path("parts").mkdir()
    TABLE[:3].to_csv("parts/0.csv", index=False)
    pd.concat([TABLE[3:], TABLE[:1].assign(n=0)]).to_csv("parts/1.csv", index=False)
    found = facts(f"train {source} --trials n --test-size 0 --tol 1e-8 --model m.json")
    expected = facts("train expanded.csv --test-size 0 --tol 1e-8")
    assert found["coefficients"]["1"] == pytest.approx(expected["coefficients"]["1"], rel=1e-3)
    counts = expected["train"].pop("confusion_matrix")
    for figures in (found["train"], facts("evaluate m.json table.csv")):
        assert figures["confusion_matrix"] == counts
        same = {key: figures[key] for key in expected["train"]}
        assert same == pytest.approx(expected["train"] | {"rows": 8}, rel=1e-5)
    assert facts(f"train {source} --trials n")["test"]["total_weight"] == pytest.approx(102, abs=2)
    predicted = fastlogreg.load("m.json").predict(TABLE[["dose"]]).probability_1
    assert predicted @ TABLE.n == pytest.approx(TABLE.dead.sum(), rel=1e-3)


def test_trials_are_divided_among_the_folds():
    assert "the metrics count trials" in run("train table.csv --trials n --cv 10").stdout


def test_the_summary_is_that_of_a_binomial_glm():
    X = np.c_[TABLE.dose, np.ones(8)]
    outcomes = np.c_[TABLE.dead, TABLE.n - TABLE.dead]
    theirs = sm.GLM(outcomes, X, sm.families.Binomial()).fit()
    found = pd.DataFrame(facts("summary table.csv --target dead --trials n")["table"])
    np.testing.assert_allclose(found.coef, theirs.params, rtol=1e-6)
    np.testing.assert_allclose(found.std_err, theirs.bse, rtol=1e-5)
    scores = X * (TABLE.dead - TABLE.n * theirs.fittedvalues).to_numpy()[:, None]
    sandwich = theirs.cov_params() @ scores.T @ scores @ theirs.cov_params()
    robust = fastlogreg.summarize(TABLE, trials="n", cov="HC0").table.std_err
    np.testing.assert_allclose(robust, np.sqrt(sandwich.diagonal()), rtol=1e-5)


def test_firth_takes_trials():
    found = fastlogreg.summarize(TABLE, trials="n", firth=True).table.coef
    np.testing.assert_allclose(found, fastlogreg.summarize(EXPANDED, firth=True).table.coef, 1e-6)


@pytest.mark.parametrize("command", ["train --test-size 0", "summary"])
@pytest.mark.parametrize("levels", [("0", "0.5", "1"), ("0%", "50%", "100%")])
def test_proportions_without_trials_are_refused_unless_named_as_classes(command, levels):
    pd.DataFrame({"x": [1, 2] * 15, "p": levels * 10}).to_csv("shares.csv", index=False)
    assert "--trials" in run(f"{command} shares.csv", code=1).stderr
    run(f"{command} shares.csv --categorical p")
    run(f"{command} shares.csv --ordinal {','.join(levels)}")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"dead": TABLE.dead / TABLE.n}, "", "Multiply a proportion by its trials"),
        ({"n": TABLE.n - TABLE.dead}, "", "more successes than the row has trials"),
        ({"n": -TABLE.n}, "", "row 2, column 'n': '-40' is not a number of trials"),
        ({"dead": TABLE.n}, "", "Every trial is a success"),
        ({}, "--weight dose", "--weight cannot be combined with --trials"),
    ],
)
def test_faulty_counts_are_named(change, options, message):
    TABLE.assign(**change).to_csv("faulty.csv", index=False)
    assert message in run(f"train faulty.csv --trials n {options}", code=1).stderr
