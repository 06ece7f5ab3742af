"""scikit-learn's own tests of its two classes, from the installed package, run against ours.

This file is also the pytest plugin that puts ours in their place.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import sklearn
from sklearn import linear_model

import fastlogreg

pytestmark = pytest.mark.slow

THEIRS = {
    name: getattr(linear_model, name) for name in ("LogisticRegression", "LogisticRegressionCV")
}

# Parts of the names of the tests that docs/scikit-learn.md gives a reason to fail.
DIFFERENCES = {
    "every solver takes every problem": (
        "check_solver_option", "test_tags", "large_sparse_matrix", "liblinear_with_large_values",
        "liblinear_multiclass_raises", "liblinear_dual_random_state", "cholesky_fallback",
    ),
    "no spelling is deprecated, or warns": (
        "_deprecated", "_warns", "l1_ratio_non_elasticnet", "test_penalty_none",
        "penalty_l1ratio_incompatible",
    ),
    "results are float64": ("dtype_match",),
    "messages are worded otherwise": ("test_max_iter", "test_nan", "test_inconsistent_input"),
    "a fit starts from the best intercept": ("zero_max_iter",),
    "callbacks see no iterations or metadata": ("callback", "logistic_regression_passing_params"),
    "it calls a private function with every argument": ("cv_multinomial_score",),
}  # fmt: skip
if sklearn.__version__.startswith("1.8."):  # later releases name the scoring in this test
    DIFFERENCES["the default scoring is the log loss"] = ("CV_GridSearchCV_elastic_net",)


def pytest_sessionstart():
    vars(linear_model).update({name: getattr(fastlogreg, name) for name in THEIRS})


def pytest_collection_modifyitems(items):
    vars(linear_model).update(THEIRS)
    known = [part for parts in DIFFERENCES.values() for part in parts]
    items[:] = [item for item in items if not any(part in item.originalname for part in known)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    assert item.module.LogisticRegression is fastlogreg.LogisticRegression
    try:
        return (yield)
    except ValueError as error:
        if "only scikit-learn's newer attribute shapes" in str(error):
            pytest.skip("It asks for use_legacy_attributes=True, which is refused.")
        raise


def test_scikit_learns_own_tests(tmp_path):
    here = Path(__file__)
    command = [sys.executable, "-m", "pytest", "-q", "-p", here.stem, "-p", "no:cacheprovider"]
    command += ["--tb=short", "--pyargs", "sklearn.linear_model.tests.test_logistic"]
    path = os.pathsep.join([str(here.parent), str(Path(fastlogreg.__file__).parents[1])])
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
