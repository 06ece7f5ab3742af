"""`TableEncoder`, alone and in a pipeline, on the tables of every library."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

import fastlogreg
from fastlogreg import LogisticRegression, TableEncoder
from fastlogreg.cli import main
from fastlogreg.workflow.model import Model
from fastlogreg.workflow.options import Roles
from fastlogreg.workflow.training import train


def as_polars_categorical(table):
    return pl.from_pandas(table).with_columns(pl.col("town").cast(pl.Categorical))


LIBRARIES = pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas, as_polars_categorical, pa.table],
)


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 200
    return pd.DataFrame(
        {
            "customer_id": rng.integers(50, size=n),
            "age": np.where(rng.random(n) < 0.1, np.nan, rng.normal(40, 10, n).round(1)),
            "member": rng.random(n) < 0.5,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "town": rng.choice(np.array(["Cork", "Ayr", "NA", None], object), n),
            "note": [" ".join(rng.choice(["late", "happy", "refund"], 4)) for _ in range(n)],
        }
    )


@pytest.fixture
def y(table):
    noise = np.random.default_rng(1).logistic(size=len(table))
    return (2 * table.member + (table.town == "Ayr") + noise > 1).rename("y")


@estimator_checks.parametrize_with_checks([TableEncoder()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_the_checks_of_names(check):
    check("TableEncoder", TableEncoder())


@LIBRARIES
@pytest.mark.parametrize("sparse_output", [False, True])
def test_each_type_is_encoded_as_scikit_learn_would(table, convert, sparse_output):
    encoder = TableEncoder(text="note", sparse_output=sparse_output)
    days = (table.joined - pd.Timestamp(0)).dt.days
    age, joined = StandardScaler().fit_transform(np.c_[table.age, days]).T
    levels = OneHotEncoder().fit_transform(table[["member", "town"]]).toarray()
    words = TfidfVectorizer().fit_transform(table.note).toarray()
    expected = np.c_[np.nan_to_num(age), np.isnan(age), levels[:, :2], joined, levels[:, 2:], words]
    for found in (encoder.fit_transform(convert(table)), encoder.transform(convert(table))):
        assert sparse.issparse(found) == sparse_output
        np.testing.assert_allclose(sparse.csr_array(found).toarray(), expected, atol=1e-12)
    assert encoder.get_feature_names_out().tolist() == [
        *("age", "age missing", "member=false", "member=true", "joined"),
        *("town=Ayr", "town=Cork", "town=NA", "town missing"),
        *("note: happy", "note: late", "note: refund"),
    ]
    assert encoder.columns_.type["customer_id"] == "identifier"
    assert encoder.transform(convert(table)[:0]).shape == (0, 12)


def test_a_declared_order_is_kept_by_every_library():
    sizes = ["small", "large", "small", "mid"]
    order = ["small", "mid", "large", "unused"]
    frame = pd.DataFrame({"s": pd.Categorical(sizes, order)})
    halves = pa.concat_tables([pa.table(frame[:2]), pa.table(frame[2:])])
    for given in (frame, halves, pl.DataFrame({"s": pl.Series(sizes, dtype=pl.Enum(order))})):
        encoder = TableEncoder(drop_first=True).fit(given)
        assert encoder.get_feature_names_out().tolist() == ["s=mid", "s=large"]
        assert encoder.transform(given).tolist() == [[0, 0], [0, 1], [0, 0], [1, 0]]


def test_thousands_of_levels_are_sparse_and_rare_ones_pool():
    codes = (3000 * np.random.default_rng(0).random((40_000, 2)) ** 2).astype(int)
    table = pd.DataFrame(codes, columns=["a", "b"]).astype("category")
    encoder = TableEncoder(min_count=8)
    theirs = OneHotEncoder(min_frequency=8, handle_unknown="infrequent_if_exist")
    found = encoder.fit_transform(table)
    assert (found.format, found.has_canonical_format) == ("csr", True)
    assert (found != theirs.fit_transform(table)).nnz == 0
    new = pd.DataFrame({"a": [-1, 0], "b": [0, 2999]})
    assert (encoder.transform(new) != theirs.transform(new)).nnz == 0
    assert encoder.get_feature_names_out()[-1] == "b rare"


def test_strings_that_seldom_repeat_are_kept_if_they_are_pooled():
    table = pd.DataFrame({"a": [f"k{at}" for at in [*range(20), 0, 0]], "b": np.sin(range(22))})
    assert TableEncoder().fit(table).get_feature_names_out().tolist() == ["b"]
    names = TableEncoder(min_count=2).fit(table).get_feature_names_out()
    assert names.tolist() == ["a=k0", "a rare", "b"]


def test_masks_streams_lists_and_decimal_commas():
    numbers = pd.DataFrame({"a": [1, 3, None]})
    for given in (
        np.ma.masked_equal([[1], [3], [-9]], -9),
        pa.table(numbers).to_reader(),
        numbers.assign(tags=[["x"], ["x", "y"], None]),
        pd.DataFrame({"a": ["0,5", "1,5", None]}),
    ):
        assert TableEncoder(decimal=",").fit_transform(given).tolist() == [[-1, 0], [1, 0], [0, 1]]


def test_a_new_level_sets_no_indicator_and_is_reported(caplog):
    encoder = TableEncoder(sparse_output=True).fit([["a", 1], ["b", 3]])
    assert encoder.transform([["c", 3]]).toarray().tolist() == [[0, 0, 1]]
    assert "'c' did not occur in training" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "notes"}, "'notes' is not a column"),
        ({"drop": 6}, "neither a column's name nor a position"),
        ({"text": "note", "drop": [-1]}, "named by both"),
        ({"numeric": "town"}, "column 'town'.* is not a number.* `missing="),
        ({"min_count": 0}, "min_count"),
        ({"sparse_output": "yes"}, "sparse_output"),
    ],
)
def test_bad_options_are_named(table, options, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder(**options).fit(table)


def test_a_lazy_table_is_refused(table):
    for fit in (TableEncoder().fit, train):
        with pytest.raises(TypeError, match=r"\.collect\(\)"):
            fit(pl.from_pandas(table).lazy())


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_grid_search(table, y, convert):
    pipeline = make_pipeline(TableEncoder(), LogisticRegression())
    grid = {"tableencoder__drop": ["member", "age"], "tableencoder__min_count": [1, 5]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(convert(table), y)
    assert search.best_params_["tableencoder__drop"] == "age"


@LIBRARIES
def test_train_and_the_pipeline_make_one_model(table, y, convert):
    pipeline = make_pipeline(TableEncoder(text="note"), LogisticRegression()).fit(table, y)
    labelled = convert(table.assign(y=y))
    model = train(labelled, roles=Roles(text=["note"]), test_size=0).model
    np.testing.assert_allclose(model.probabilities(labelled), pipeline.predict_proba(table))
    assert model.predict(labelled).prediction.tolist() == pipeline.predict(table).tolist()
    assert model.score(labelled) == model.evaluate(labelled)["accuracy"] == pipeline.score(table, y)
    assert sum(map(len, model.predict_batches(labelled))) == len(table)
    found, expected = (
        fastlogreg.summarize(each, drop="note").table for each in (labelled, table.assign(y=y))
    )
    pd.testing.assert_frame_equal(found, expected)


def test_the_public_methods_of_a_model_are_those_tested_with_tables():
    assert {name for name in vars(Model) if not name.startswith("_")} == {
        *("predict", "predict_batches", "probabilities", "evaluate", "score"),
        *("about", "classes", "coefficients", "with_positive"),
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_saved_pipeline_comes_back_and_predicts_from_a_file(table, y, tmp_path, output):
    table = table.rename(columns={"age": " age  now"})
    table.iloc[::9, 1] = -999
    encoder = TableEncoder(text=["note"], min_count=48, missing=[-999], degree=2)
    pipeline = make_pipeline(encoder, LogisticRegression(threshold=0.3))
    pipeline.set_output(transform=output).fit(table, y)
    assert "town rare" in encoder.get_feature_names_out()
    fastlogreg.save(pipeline, path := tmp_path / "model.json")
    loaded, expected = fastlogreg.load(path), pipeline.predict_proba(table)
    assert list(loaded.named_steps) == list(pipeline.named_steps)
    assert loaded[0].get_params() == encoder.get_params()
    pd.testing.assert_frame_equal(loaded[0].columns_, encoder.columns_)
    np.testing.assert_array_equal(loaded.predict_proba(table), expected)
    table.iloc[:, :0:-1].to_csv(file := tmp_path / "new.csv", index=False)
    printed = CliRunner().invoke(main, ["predict", str(path), str(file)]).stdout
    found = pd.read_csv(io.StringIO(printed))
    np.testing.assert_allclose(found.iloc[:, 1:], expected)
    assert found.prediction.tolist() == pipeline.predict(table).tolist()


def test_other_pipelines_and_damaged_ones_are_refused(table, y, tmp_path):
    path = tmp_path / "model.json"
    with pytest.raises(TypeError, match="not StandardScaler, LogisticRegression"):
        fastlogreg.save(make_pipeline(StandardScaler(), LogisticRegression()), path)
    fastlogreg.save(make_pipeline(TableEncoder(), LogisticRegression()).fit(table, y), path)
    document = json.loads(path.read_text("utf-8"))
    document["pipeline"]["feature_names"][1] = "other"
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"damaged.*do not match"):
        fastlogreg.load(path)
