"""`save` and `load`, with intact, old, newer and damaged files."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import fastlogreg
from fastlogreg.workflow.modelfile import load_model

FIXTURES = Path(__file__).parent / "fixtures"
VERSION_1 = FIXTURES / "model-v1.json"
SALES = pd.read_csv(FIXTURES / "sales.csv")
X = SALES[["id", "price"]].astype(float)


@pytest.mark.parametrize(
    ("name", "params", "y"),
    [
        ("LogisticRegression", {"C": np.inf, "threshold": 0.3}, SALES.sold == "yes"),
        ("LogisticRegression", {"class_weight": {0: 2.0}, "multi_class": "ovr"}, SALES.id % 3),
        ("LogisticRegression", {"penalty_factor": np.array([0.0, 1.0])}, SALES.city),
        ("LogisticRegressionCV", {"Cs": 3, "cv": 2}, SALES.sold),
        ("OrdinalLogisticRegression", {"order": ["Rome", "Oslo", "Zürich"]}, SALES.city),
        ("FirthLogisticRegression", {}, SALES.sold),
    ],
)
def test_every_estimator_comes_back_the_same(tmp_path, name, params, y):
    fitted = getattr(fastlogreg, name)(**params).fit(X, y)
    fastlogreg.save(fitted, path := tmp_path / "model.json")
    json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)
    loaded = fastlogreg.load(path)
    assert type(loaded) is type(fitted)
    np.testing.assert_equal(loaded.get_params(), fitted.get_params())
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict(X), fitted.predict(X), strict=True)
    from_file = load_model(path).predict(FIXTURES / "sales.csv")
    assert list(from_file.prediction) == list(fitted.predict(X))


def test_what_cannot_be_saved_is_named(tmp_path):
    with pytest.raises(NotFittedError):
        fastlogreg.save(fastlogreg.LogisticRegression(), tmp_path / "model.json")
    fitted = fastlogreg.LogisticRegressionCV(Cs=2, cv=KFold(2)).fit(X, SALES.sold)
    with pytest.warns(UserWarning, match="cv is not plain data"):
        fastlogreg.save(fitted, tmp_path / "model.json")


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({}, (SALES.id % 5 / 4).to_numpy()),
        ({}, np.random.default_rng(0).dirichlet(np.ones(3), len(X))),
        ({"multi_class": "ovr"}, np.c_[SALES.sold == "yes", SALES.id % 3 == 0].astype(int)),
        ({"multi_class": "ovr"}, np.c_[SALES.id % 2, np.ones(len(X)), np.zeros(len(X))]),
        ({"lower_bounds": [-np.inf, 0], "upper_bounds": np.array([0, np.inf])}, SALES.id % 2),
        ({"lower_bounds": 0.0}, SALES.id % 2),
    ],
    ids=["proportions", "soft labels", "two labels", "constant labels", "bounds", "one bound"],
)
def test_other_targets_and_bounds_come_back_and_predict_from_a_file(tmp_path, params, y):
    fitted = fastlogreg.LogisticRegression(**params).fit(X, y)
    fastlogreg.save(fitted, path := tmp_path / "model.json")
    json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)
    loaded = fastlogreg.load(path)
    np.testing.assert_equal(loaded.get_params(), fitted.get_params())
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    found = load_model(path).predict(FIXTURES / "sales.csv")
    np.testing.assert_allclose(found.filter(like="probability"), fitted.predict_proba(X))
    assert (
        found.filter(like="prediction").squeeze().to_numpy().tolist() == fitted.predict(X).tolist()
    )


def test_coefficients_set_by_hand_are_refused_before_the_file_is_written(tmp_path):
    made = fastlogreg.LogisticRegression()
    made.coef_, made.intercept_, made.classes_ = np.ones((1, 2)), np.zeros(1), np.arange(2)
    with pytest.raises(ValueError, match="never fitted"):
        fastlogreg.save(made, tmp_path / "model.json")


def test_a_file_cannot_supply_an_offset(tmp_path):
    fitted = fastlogreg.LogisticRegression().fit(X, SALES.sold, offset=X.price / 100)
    fastlogreg.save(fitted, path := tmp_path / "model.json")
    with pytest.raises(ValueError, match="fitted with an offset"):
        load_model(path)


def test_a_version_1_file_still_predicts_the_same():
    found = fastlogreg.load(VERSION_1).predict(SALES[:4])
    expected = [0.4363362227582, 0.5075106382436, 0.6335875652767, 0.7033288672282]
    np.testing.assert_allclose(found.probability_yes, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "x", "columns"),
    [
        ("ordinal", ["#REF!", "ok"], ["low", "mid", "high"]),
        ("ordinal-bare", [0, 1], ["low", "mid", "high"]),
        ("cv", [0, 1], ["high", "low", "mid"]),
    ],
)
def test_version_1_gives_each_class_the_same_probability(tmp_path, name, x, columns):
    """Each file was fitted to 20, 10 and 10 rows of low, mid and high, and to 10, 10 and 20."""
    old, again = FIXTURES / f"model-v1-{name}.json", tmp_path / "model.json"
    fastlogreg.save(fastlogreg.load(old), again)
    assert [json.loads(path.read_text("utf-8"))["version"] for path in (old, again)] == [1, 2]
    expected = pd.DataFrame({"low": [0.5, 0.25], "mid": [0.25, 0.25], "high": [0.25, 0.5]})
    for model in map(load_model, (old, again)):
        found = model.predict(pd.DataFrame({"x": x})).set_index("prediction")
        assert list(found.index) == ["low", "high"]
        assert list(found) == [f"probability_{label}" for label in columns]
        np.testing.assert_allclose(found, expected[columns], atol=1e-6)
        assert list(model.estimator.classes_) == ["high", "low", "mid"]


@pytest.mark.parametrize(
    ("name", "params", "y", "absent"),
    [
        ("LogisticRegression", {}, SALES.city, ["Rome"]),
        ("LogisticRegression", {"multi_class": "ovr"}, SALES.city, ["Rome", "Oslo"]),
        ("LogisticRegression", {}, SALES.sold, ["no"]),
        ("LogisticRegression", {}, SALES.sold, ["yes"]),
        ("OrdinalLogisticRegression", {"order": ["Rome", "Oslo", "Zürich"]}, SALES.city, ["Rome"]),
    ],
)
def test_a_class_of_no_weight_comes_back_in_valid_json(tmp_path, name, params, y, absent):
    fitted = getattr(fastlogreg, name)(**params).fit(X, y, sample_weight=1.0 - y.isin(absent))
    fitted.optimality_gap_ = np.inf
    fastlogreg.save(fitted, path := tmp_path / "model.json")
    json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)
    loaded = fastlogreg.load(path)
    assert loaded.optimality_gap_ == np.inf
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    assert not load_model(path).predict(X)[f"probability_{absent[0]}"].any()


def test_an_order_that_is_not_the_classes_is_damage(tmp_path):
    fitted = fastlogreg.load(FIXTURES / "model-v1-ordinal-bare.json")
    fitted.order_ = fitted.order_[[0, 0, 1]]
    fastlogreg.save(fitted, path := tmp_path / "model.json")
    with pytest.raises(ValueError, match="order_ must list"):
        fastlogreg.load(path)


def edited(tmp_path, place, value):
    document = part = json.loads(VERSION_1.read_text("utf-8"))
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = copy.deepcopy(value)
    (path := tmp_path / "edited.json").write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("version", 3, "newer .* Upgrade"),
        ("format", "other", "not a fastlogreg model"),
        ("estimator/name", "load", "not an estimator"),
        ("estimator/fitted/__class__", 1, "no attribute"),
        ("estimator/fitted/n_features_in_", 3, r"coef_ must be .* \(1, 3\)"),
        ("estimator/fitted/coef_/dtype", "float32", "float64"),
        ("estimator/fitted/intercept_/data", [{"float": "nan"}], "finite"),
        ("estimator/fitted/classes_/data", ["no", "no"], "distinct"),
        ("recipe/preprocessor/terms", [], "features"),
        ("recipe/schema/columns", [], "do not match"),
        ("recipe/positive", "maybe", "not a class"),
        ("recipe/threshold", "high", r"recipe\.threshold"),
    ],
)
def test_a_hand_edited_file_gets_a_clear_error(tmp_path, place, value, message):
    with pytest.raises(ValueError, match=message):
        fastlogreg.load(edited(tmp_path, place.split("/"), value))


def places(part, above=()):
    keys = (
        part
        if isinstance(part, dict)
        else range(min(len(part), 3))
        if isinstance(part, list)
        else ()
    )
    for key in keys:
        yield (*above, key)
        yield from places(part[key], (*above, key))


def assert_predicts_or_refuses(path):
    try:
        outcome = bool(np.allclose(load_model(path).predict(SALES[:4]).iloc[:, 1:].sum(axis=1), 1))
    except ValueError as error:
        outcome = type(error)
    assert outcome in (True, ValueError)


quick = settings(
    max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
VALUES = [None, True, 0, -1, 2, 10**30, 0.5, "", "age", [], [1], [[1.0]], {}, {"float": "inf"}]


@quick
@given(
    st.sampled_from(list(places(json.loads(VERSION_1.read_text("utf-8"))))), st.sampled_from(VALUES)
)
def test_any_edited_value_gives_predictions_or_a_clear_error(tmp_path, place, value):
    assert_predicts_or_refuses(edited(tmp_path, place, value))


@quick
@given(st.floats(0, 1), st.sampled_from([0, 1, 30, 10**6]), st.binary(max_size=3))
def test_any_damaged_bytes_give_predictions_or_a_clear_error(tmp_path, share, cut, patch):
    content = VERSION_1.read_bytes()
    at = int(share * len(content))
    (path := tmp_path / "damaged.json").write_bytes(content[:at] + patch + content[at + cut :])
    assert_predicts_or_refuses(path)
