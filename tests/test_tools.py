"""Subclasses, other libraries' tables, and tools that wrap or convert a model."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier

from fastlogreg import LogisticRegression, OrdinalLogisticRegression

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 3))
LATENT = X @ [1, -1, 0.5] + RANDOM.logistic(size=200)
TWO, THREE = np.digitize(LATENT, [0]), np.digitize(LATENT, [-1, 1])


@pytest.mark.parametrize("kind", [LogisticRegression, OrdinalLogisticRegression])
def test_the_scores_of_a_class_of_no_weight_are_finite(kind):
    weights = np.where(THREE == 1, 0.0, 1.0)
    model = kind().fit(X, THREE, weights)
    scores = model.decision_function(1e4 * X)
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(softmax(scores, axis=1), model.predict_proba(1e4 * X), atol=1e-12)
    assert np.isneginf(model.predict_log_proba(X)[:, 1]).all()
    calibrated = CalibratedClassifierCV(kind()).fit(X, THREE, sample_weight=weights)
    assert calibrated.score(X, THREE, weights) > 0.8


def test_bagging_has_finite_scores_where_a_draw_misses_the_rare_class():
    bagging = BaggingClassifier(LogisticRegression(), 30, random_state=0)
    bagging.fit(X, np.arange(len(X)) < 2)
    assert any(np.isinf(each.intercept_[0]) for each in bagging.estimators_)
    assert np.isfinite(bagging.decision_function(X)).all()


def test_a_subclass_may_override_methods_with_scikit_learns_signatures():
    class Eager(LogisticRegression):
        def predict(self, X):
            return np.where(self.predict_proba(X)[:, 1] > 0.3, 1, 0)

    class Shifted(LogisticRegression):
        def decision_function(self, X):
            return super().decision_function(X) + np.log(7 / 3)

    expected = LogisticRegression(threshold=0.3).fit(X, TWO).score(X, TWO)
    assert Eager().fit(X, TWO).score(X, TWO) == expected
    assert Shifted().fit(X, TWO).score(X, TWO) == expected


def test_arrow_keeps_its_categories():
    frame = pd.DataFrame({"x": X[:, 0], "shop": pd.Categorical(THREE)})
    with pytest.raises(ValueError, match="categorical column, 'shop'"):
        LogisticRegression().fit(pa.table(frame), TWO)
    grades = pa.array(pd.Categorical.from_codes(THREE, [3, 1, 2], ordered=True))
    assert OrdinalLogisticRegression().fit(X, grades).order_.tolist() == [3, 1, 2]


def test_sparse_coefficients_refuse_masked_values():
    with pytest.raises(ValueError, match="NaN"):
        LogisticRegression().fit(X, TWO).sparsify().predict(np.ma.masked_array(X, X > 2))


def test_nat_among_objects_is_a_missing_value():
    with pytest.raises(ValueError, match="NaN"):
        LogisticRegression().fit(np.array([[0.5], [pd.NaT]], object), [0, 1])


def test_a_stream_leaves_out_a_class_whose_class_weight_is_zero():
    model = LogisticRegression(solver="sgd", class_weight={0: 1, 1: 0, 2: 1}, random_state=0)
    binary = LogisticRegression(solver="sgd", random_state=0)
    for _ in range(2):
        model.partial_fit(X, THREE, [0, 1, 2])
        binary.partial_fit(X, THREE == 2, [False, True], THREE != 1)
    np.testing.assert_allclose(model.predict_proba(X)[:, [0, 2]], binary.predict_proba(X))
    assert not model.predict_proba(X)[:, 1].any()


def test_summary_refuses_a_reordered_index_of_another_type():
    frame, y = pd.DataFrame(X), pd.Series(TWO)[::-1]
    model = LogisticRegression(C=np.inf).fit(frame, y)
    with pytest.raises(ValueError, match="another order"):
        model.summary(frame, y.set_axis(y.index.astype(float)))


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "options", [{"solver": "liblinear"}, {"multi_class": "multinomial"}, {"multi_class": "ovr"}]
)
def test_onnx_predicts_as_the_model_does(y, options):
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
    from skl2onnx.operator_converters.linear_classifier import convert_sklearn_linear_classifier

    skl2onnx.update_registered_converter(
        LogisticRegression, "FastLogisticRegression", calculate_linear_classifier_output_shapes,
        convert_sklearn_linear_classifier,
        options={"zipmap": [True, False], "nocl": [True, False], "raw_scores": [True, False]},
    )  # fmt: skip
    model, rows = LogisticRegression(**options).fit(X, y), X.astype(np.float32)
    graph = skl2onnx.to_onnx(model, rows[:1], options={"zipmap": False})
    found = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})[1]
    np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-5)
