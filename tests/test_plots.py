"""The pictures draw what they are given, and names stay text in them and in the report."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import roc_auc_score

pytest.importorskip("matplotlib")

from matplotlib.figure import Figure

from fastlogreg import OrdinalLogisticRegression
from fastlogreg.workflow import plots
from fastlogreg.workflow.report import render_report

AWKWARD = ["$\\nosuch$ <b>", "_hidden", "価格\x01</table>"]


class Page(HTMLParser):
    """A report's tags and text, and the texts in each picture by its title."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.pictures = set(), [], {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            attrs = dict(attrs)
            svg = base64.b64decode(attrs["src"].removeprefix("data:image/svg+xml;base64,"))
            texts = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
            self.pictures[attrs["alt"]] = [text.text for text in texts]

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def rows(n_features, labels):
    rng = np.random.default_rng(0)
    index = np.arange(90) % len(labels)
    return rng.normal(size=(90, n_features)) + index[:, None], np.array(labels)[index]


def test_cost_and_log_loss_curves(ax):
    assert list(plots.plot_cost([0.7, 0.4, 0.3], ax).lines[0].get_ydata()) == [0.7, 0.4, 0.3]
    ax.clear()
    negative, positive = (line.get_xydata() for line in plots.plot_log_loss(ax).lines)
    np.testing.assert_allclose(np.exp(-positive[:, 1]), positive[:, 0])
    np.testing.assert_allclose(np.exp(-negative[:, 1]), 1 - negative[:, 0])


def test_sigmoid_puts_the_positive_rows_on_top(ax):
    plots.plot_sigmoid([-2.0, 30.0], ["no", "yes"], "yes", ax)
    assert sorted(ax.collections[0].get_offsets().tolist()) == [[-2, 0], [30, 1]]


def test_boundary_shades_each_side(ax):
    X = pd.DataFrame({"a": [0.0, 1.0], "b": [-1.0, 1.0]})
    plots.plot_boundary(lambda grid: np.where(grid["b"] > 0, "up", "down"), X, ["down", "up"], ax)
    shade = ax.images[0].get_array()
    assert (shade[:150] == 0).all()
    assert (shade[150:] == 1).all()
    with pytest.raises(ValueError, match="two features"):
        plots.plot_boundary(np.sign, np.zeros((2, 3)), [0, 1], ax)


def test_roc_reports_the_area_and_skips_an_absent_class(ax):
    X, y = rows(2, [0, 1])
    plots.plot_roc(y, X, [1, 7], ax)
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == [f"1 (AUC {roc_auc_score(y, X[:, 0]):.3f})"]
    with pytest.raises(ValueError, match="one column for each class"):
        plots.plot_roc(y, X, [1], ax)


def test_calibration_keeps_ties_together(ax):
    plots.plot_calibration([0, 0, 0, 1, 1, 1], [0.2] * 4 + [0.9] * 2, [1], ax)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.2, 0.25], [0.9, 1]])


def test_confusion_has_a_row_for_each_true_class(ax):
    plots.plot_confusion([[5, 1], [2, 7]], ["a", "b"], ax)
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "1"


def test_coefficients_and_path_put_the_largest_first(ax):
    plots.plot_coefficients([0.1, -3, 2], ["a", "b", "c"], ax=ax, top=2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "c"]
    assert [bar.get_width() for bar in ax.patches] == [-3, 2]
    ax.clear()
    plots.plot_path([0.1, 1], [[[0, 1]], [[1, -4]]], ["a", "_b"], ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_b", "a"]
    assert list(ax.lines[0].get_ydata()) == [1, -4]


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_the_report():
    X, y = rows(2, AWKWARD)
    model = LogisticRegression().fit(X, y)
    table = pd.DataFrame(model.coef_.T, index=AWKWARD[:2], columns=model.classes_)
    html = render_report(
        model, AWKWARD[:2], X, y, coefficients=table, notices=["<script>"], title="<i>"
    )
    page = Page(html)
    assert not page.tags & {"b", "i", "script", "link"}
    assert {*AWKWARD, "<script>", "<i>"} <= set(page.text)
    for title in ["Decision boundary", "Confusion matrix", "Calibration", "Coefficients"]:
        assert {*AWKWARD[:2], "価格 </table>"} <= set(page.pictures[title])


def test_binary_report_follows_the_positive_class():
    X, y = rows(3, ["no", "yes"])
    X = sparse.csr_array(X)
    model = LogisticRegressionCV(
        Cs=3, cv=2, l1_ratios=[0], scoring="neg_log_loss", use_legacy_attributes=False
    ).fit(X, y)
    model.cost_history_ = [0.7, 0.5]
    metrics = {"train": {"rows": 1234, "roc_auc": 0.5}, "test": {"rows": 90, "roc_auc": None}}
    page = Page(render_report(model, "abc", X, y, positive="no", metrics=metrics))
    assert {"1,234", "0.5000", "ROC AUC", "test"} <= set(page.text)
    assert "probability of no" in page.pictures["Sigmoid and data"]
    area = roc_auc_score(y, model.decision_function(X))
    assert f"no (AUC {area:.3f})" in page.pictures["ROC"]
    assert {"Regularisation path", "Cost over iterations"} <= set(page.pictures)
    assert "Decision boundary" not in page.pictures


def test_an_ordinal_report_runs_from_low_to_high():
    order = ["low", "mid", "high"]
    X, y = rows(2, order)
    model = OrdinalLogisticRegression(order).fit(X, y)
    pictures = Page(render_report(model, "ab", X, y)).pictures
    for title in ["Decision boundary", "Confusion matrix", "Calibration"]:
        assert [text for text in pictures[title] if text in order][:3] == order
    area = roc_auc_score(y == "high", X @ model.coef_)
    assert f"high (AUC {area:.3f})" in pictures["ROC"]
    assert "coefficient on the model's scale (for high)" in pictures["Coefficients"]
