"""The rows of the table in docs/performance.md, in the order in which they are raced."""

from typing import NamedTuple


class Row(NamedTuple):
    """A race: its options for `fastlogreg bench`, and the peers that are likeliest to win it.

    `--data` names a file in the folder of public data. The `headline` rows are the fits and paths
    that the fast peers also offer: they make up the geometric mean and the chart.
    """

    name: str
    work: str
    options: str
    leaders: tuple[str, ...]
    headline: bool = True


INTELEX, LBFGS = "intelex lbfgs", "scikit-learn lbfgs-serial"
CHOLESKY, NEWTON_CG = "scikit-learn newton-cholesky", "scikit-learn newton-cg"
LIBLINEAR, SNAP_DUAL, GLUM = "liblinear primal", "snapml dual", "glum irls-ls"
PROBES = (NEWTON_CG, INTELEX, LBFGS)
PATHS = ("adelie serial", "adelie", "glmnet")
TEXT = (SNAP_DUAL, LIBLINEAR)

NEWS = "--data matrices/news20.npz"
NEWS_BINARY = f"{NEWS} --positive 0,1,2,3,4,5,6,7,8,9"
COVERTYPE = "--data matrices/covertype.npz"
A9A = "--data matrices/a9a.svm.gz"
LEUKEMIA = "--data matrices/leukemia.npz --standardise"


def _preset(name: str, work: str, *leaders: str, headline: bool = True) -> Row:
    return Row(name, work, f"--preset {name}", leaders, headline)


# fmt: off
ROWS = [
    _preset("tall", "Tall", INTELEX, CHOLESKY),
    _preset("tall-raw", "Tall, raw units", CHOLESKY, GLUM),
    _preset("tall-raw-100", "Tall, raw units, more columns", CHOLESKY, GLUM),
    _preset("softmax", "Softmax", INTELEX),
    _preset("ovr", "One-vs-rest", INTELEX),
    _preset("mid-sized", "Mid-sized", INTELEX, CHOLESKY, "snapml primal-serial"),
    _preset("square", "Square", "snapml primal-serial", NEWTON_CG, LBFGS),
    _preset("wide", "Wide", INTELEX),
    _preset("wide-2000", "Wide, less correlated", INTELEX, NEWTON_CG),
    _preset("probe", "Linear probe, float32", NEWTON_CG, INTELEX),
    _preset("probe-20", "Smaller probe, float32", *PROBES),
    _preset("few-shot", "Few-shot probe, float32", LBFGS, INTELEX, NEWTON_CG),
    Row("news-svd", "news20 by SVD, float32", f"{NEWS} --tfidf --svd 384 --float32 -C 10", PROBES),
    _preset("path-wide", "Lasso path, wide", *PATHS),
    _preset("path-tall", "Lasso path, tall", *PATHS),
    Row("news-path", "Lasso path, news20", f"{NEWS_BINARY} --tfidf --lasso-path", PATHS[::-1]),
    Row("news-l2", "news20, TF-IDF", f"{NEWS_BINARY} --tfidf", TEXT),
    Row("news-c300", "news20, TF-IDF, C = 300", f"{NEWS_BINARY} --tfidf -C 300",
        (LIBLINEAR, "liblinear dual", SNAP_DUAL)),
    Row("news-counts", "news20, raw counts", NEWS_BINARY, ("liblinear dual", LIBLINEAR)),
    Row("news-20", "news20, TF-IDF, softmax", f"{NEWS} --tfidf", (NEWTON_CG, "cyanure")),
    Row("news-l1", "news20, TF-IDF, L1", f"{NEWS_BINARY} --tfidf --l1-ratio 1", (LIBLINEAR,)),
    _preset("text-l2", "Text", *TEXT),
    _preset("text-l1", "Text, L1", LIBLINEAR),
    _preset("large-text-l2", "Text, larger vocabulary", *TEXT),
    _preset("large-text-l1", "Text, larger vocabulary, L1", LIBLINEAR),
    _preset("one-hot", "One-hot beside raw numbers, CSR", GLUM, CHOLESKY),
    _preset("dense-l1", "Dense, L1", "skglm", LIBLINEAR),
    _preset("elastic-net", "Dense, elastic net", "cyanure", "skglm"),
    _preset("softmax-l1", "Softmax, L1", "cyanure", "scikit-learn saga"),
    Row("covertype-2", "Covertype, raw, binary", f"{COVERTYPE} --positive 2", (GLUM, CHOLESKY)),
    Row("covertype", "Covertype, raw, softmax", COVERTYPE, (CHOLESKY,)),
    Row("adult", "Adult, one-hot, raw", "--data tables/adult.csv.gz", (CHOLESKY, GLUM)),
    Row("letter", "Letter", "--data matrices/letter.npz", ("cyanure", CHOLESKY)),
    Row("a9a-l2", "a9a", A9A, (GLUM, LIBLINEAR)),
    Row("a9a-l1", "a9a, L1", f"{A9A} --l1-ratio 1", ("glum irls-cd", LIBLINEAR)),
    Row("leukemia-l1", "Leukemia, L1", f"{LEUKEMIA} --l1-ratio 1", ("skglm", LIBLINEAR)),
    Row("leukemia-net", "Leukemia, elastic net", f"{LEUKEMIA} --l1-ratio 0.5", ("skglm",)),
    _preset("wine", "Wine", CHOLESKY),
    Row("heart", "heart_scale", "--data matrices/heart_scale.svm", (LIBLINEAR,)),
    _preset("cv-l2", "Cross-validation", CHOLESKY, headline=False),
    _preset("cv-l1", "Cross-validation, L1", "scikit-learn liblinear", headline=False),
    _preset("ordinal", "Ordinal", "statsmodels ordered-bfgs", headline=False),
    _preset("summary", "Fit and summary", "statsmodels Logit", headline=False),
    _preset("proportions", "Proportions", GLUM, CHOLESKY, headline=False),
    _preset("soft-labels", "Soft labels", LBFGS, NEWTON_CG, headline=False),
    _preset("multi-label", "Several labels", INTELEX, CHOLESKY, headline=False),
    _preset("bounds", "Tall, with bounds", "glum irls-cd", headline=False),
    _preset("predict-one", "predict_proba on one row", headline=False),
    _preset("predict-many", "predict_proba", headline=False),
    _preset("train-ovr-wine", "train_ovr, Wine", headline=False),
    _preset("train-ovr", "train_ovr", headline=False),
]
# fmt: on
