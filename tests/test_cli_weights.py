"""The type of the weights, in `train`, `summary` and `summarize`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import facts, run

import fastlogreg
from fastlogreg.tables.dataset import Dataset
from fastlogreg.workflow import splitting
from fastlogreg.workflow.options import Roles
from fastlogreg.workflow.training import train


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counts(levels=("a", "b", "c", "d")):
    """A thousand of each level, of whom 20%, 40%, 60% and 80% say yes. The AUC is 0.75."""
    yes = np.array([200, 400, 600, 800])
    table = {"x": np.tile(levels, 2), "n": np.r_[1000 - yes, yes], "y": np.repeat(["no", "yes"], 4)}
    return pd.DataFrame(table)


def written(table, folder):
    """One file, or a folder of two that both have each class."""
    if not folder:
        table.to_csv("table.csv", index=False)
        return "table.csv"
    pytest.importorskip("distributed")
    Path("parts").mkdir()
    for part in range(2):
        table[part::2].to_csv(f"parts/{part}.csv", index=False)
    return "parts"


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize(
    ("levels", "stated"), [("abcd", ""), ((1.5, 2.5, 3.5, 4.5), "--weight-type frequency")]
)
def test_counts_are_divided_as_repeated_rows(folder, levels, stated):
    found = facts(f"train {written(counts(list(levels)), folder)} --weight n {stated}")
    assert found["weight_type"] == "frequency"
    assert np.sum(found["test"]["confusion_matrix"], axis=1).tolist() == [600, 600]
    assert (found["train"]["total_weight"], found["test"]["total_weight"]) == (2800, 1200)
    assert found["test"]["roc_auc"] == pytest.approx(0.75, abs=0.04)  # three standard errors


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize(
    ("table", "stated", "kind"),
    [
        (counts([1.5, 2.5, 3.5, 4.5]), "", "frequency"),
        (counts(), "--weight-type sampling", "sampling"),
        (counts().assign(n=[800, 600, 400, 200, 200, 400, 600, 800.5]), "", "sampling"),
    ],
)
def test_other_rows_stay_whole(folder, table, stated, kind):
    file = written(pd.concat([table] * 5), folder)
    found = facts(f"train {file} --weight n {stated}")
    assert found["weight_type"] == kind
    assert found["train"]["rows"] + found["test"]["rows"] == 40
    assert any("--weight-type frequency" in text for text in found["notices"]) == (not stated)


def test_train_prints_the_type():
    file = written(counts(), False)
    assert "as frequency weights" in run(f"train {file} --weight n").stdout
    assert "as sampling weights" in run(f"train {file} --weight n --weight-type sampling").stdout
    assert "give --weight too" in run(f"train {file} --weight-type sampling", code=1).stderr


def test_counts_are_divided_among_the_folds():
    found = facts(f"train {written(counts(), False)} --weight n --cv --test-size 0")
    entropy = -np.mean([p * np.log(p) + (1 - p) * np.log(1 - p) for p in (0.2, 0.4)])
    assert min(each["log_loss"] for each in found["cv"]) == pytest.approx(entropy, abs=0.003)
    assert found["C"] >= 0.1


def test_an_estimator_that_cross_validates_gets_divided_folds():
    estimator = fastlogreg.LogisticRegressionCV(Cs=[1e-5, 1], scoring="neg_log_loss")
    fitted = train(counts(), estimator, roles=Roles("y", weight="n")).model.estimator
    assert (fitted.C_, fitted.cv) == (1, estimator.cv)


@pytest.mark.parametrize("weights", [[7, 1, 30, 2], [2.5, 0.25, 30, 9], [7e9, 1, 3e10, 2e9]])
def test_the_folds_hold_each_observation_once(weights):
    weights = np.array(weights, float)
    data = Dataset(pd.DataFrame({"row": range(4)}), None, np.array([0, 0, 1, 1]), weights)
    totals = np.zeros(4)
    for held in splitting.folds(data, 3, 0, divide=True):
        kept, out = (
            np.bincount(part.features.row, part.weights, 4)
            for part in splitting.separate(data, held, divide=True)
        )
        np.testing.assert_allclose(kept + out, weights)
        totals += out
    np.testing.assert_allclose(totals, weights)


def test_summary_takes_and_prints_the_type():
    table = {"x": np.repeat([0, 1], 40), "w": np.tile([500, 1500], 40)}
    table = pd.DataFrame(table | {"y": np.repeat([0, 1, 0, 1], [30, 10, 10, 30])})
    command = f"summary {written(table, False)} --weight w"
    found = facts(f"{command} --weight-type sampling")
    assert found["table"][0]["std_err"] == pytest.approx(0.5809929)
    assert (found["weight_type"], found["aic"]) == ("sampling", None)
    assert "frequency weights" in run(command).stdout
    assert "--weight-type sampling" in run(f"{command} --cov HC1", code=1).stderr
    with pytest.raises(ValueError, match="weight_type='sampling'"):
        fastlogreg.summarize(table, weight="w", cov="HC1")
    summary = fastlogreg.summarize(table.assign(w=table.w / 1000), weight="w")
    assert summary.table.std_err["x"] == pytest.approx(0.5809929)
