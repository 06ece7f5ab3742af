"""The command line against the same job scripted with pandas and scikit-learn.

    python bench/files.py [--rows 1000000] [--repeats 3] [--only train|predict|start]

Every figure is of a whole new process, imports included, and a time is the best of the repeats.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

WINE = Path(__file__).parents[1] / "data" / "wine.csv"
OURS = [sys.executable, "-m", "fastlogreg.cli"]
PYTHON = [sys.executable, "-c"]

# Run in a process of its own: on Linux, a child's peak memory starts at that of its parent.
GENERATE = """
import sys
import numpy as np, pyarrow as pa, pyarrow.csv, pyarrow.parquet

stem, rows, copies = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rng = np.random.default_rng(0)
shared = rng.normal(size=rows)
columns, scores = {"id": np.arange(1, rows + 1)}, np.zeros(rows)
for at in range(10):  # correlated, in raw units, and two of them with gaps
    values = shared + rng.normal(size=rows)
    scores += rng.normal(0, 0.4) * values
    gaps = rng.random(rows) < (0.05 if at < 2 else 0)
    columns[f"x{at}"] = pa.array(np.round((values + 3) * 10 ** (at % 4), 2), mask=gaps)
for at, count in enumerate([2, 5, 12, 30]):
    codes = (count * rng.random(rows) ** 2).astype(int)
    scores += rng.normal(0, 0.5, count)[codes]
    columns[f"c{at}"] = pa.array([f"kind {code}" for code in range(count)]).take(codes)
columns["day"] = np.datetime64("2020-01-01") + rng.integers(0, 1500, rows)
columns["label"] = np.where(scores + rng.logistic(size=rows) > 0, "yes", "no")
table = pa.concat_tables([pa.table(columns)] * copies)
pyarrow.csv.write_csv(table, stem + ".csv", pyarrow.csv.WriteOptions(quoting_style="none"))
pyarrow.parquet.write_table(table, stem + ".parquet")
"""

SCRIPT = """
import json, sys
import pandas as pd
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

X = pd.read_csv(sys.argv[1]).drop(columns="id", errors="ignore")
y, classes = pd.factorize(X.pop(X.columns[-1]), sort=True)
if "day" in X:
    X["day"] = (pd.to_datetime(X["day"]) - pd.Timestamp(0)).dt.days
numbers = list(X.select_dtypes("number"))
encode = make_column_transformer(
    (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
    remainder=OneHotEncoder(handle_unknown="ignore"),
)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=0, stratify=y)
X, X_test = encode.fit_transform(X), encode.transform(X_test)
model = LogisticRegression(max_iter=1000).fit(X, y)
probabilities = model.predict_proba(X_test)
predicted = probabilities.argmax(axis=1)
scores = probabilities[:, 1] if len(classes) == 2 else probabilities
test = {
    "accuracy": metrics.accuracy_score(y_test, predicted),
    "rates": metrics.precision_recall_fscore_support(y_test, predicted, average="macro"),
    "roc_auc": metrics.roc_auc_score(y_test, scores, multi_class="ovr"),
    "log_loss": metrics.log_loss(y_test, probabilities),
    "confusion_matrix": metrics.confusion_matrix(y_test, predicted).tolist(),
}
print(json.dumps({"train": {"accuracy": model.score(X, y)}, "test": test}))
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(*command: object, **settings: str) -> Run:
    env = os.environ | settings
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # it triples the time of an import
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=errors, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        errors.seek(0)
        if status:
            sys.exit(errors.read())
        return Run(
            seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), out.read()
        )


def race(title: str, ours: list[object], theirs: list[object], repeats: int) -> tuple[Run, Run]:
    rounds = [(run(*ours), run(*theirs)) for _ in range(repeats + 1)][1:]  # the first warms caches
    mine, other = (min(runs) for runs in zip(*rounds, strict=True))
    ratio = mine.seconds / other.seconds
    print(f"{title}: {mine.seconds:.2f} s against {other.seconds:.2f} s, {ratio:.2f} of the time")
    return mine, other


def train(folder: Path, rows: int, repeats: int) -> None:
    run(*PYTHON, GENERATE, folder / "train", rows, 1)
    file = folder / "train.csv"
    ours = [*OURS, "train", file, "--json"]
    runs = race(f"train, {rows:,} rows", ours, [*PYTHON, SCRIPT, file], repeats)
    for name, each in zip(("fastlogreg", "script"), runs, strict=True):
        loss = json.loads(each.output)["test"]["log_loss"]
        print(f"  {name}: test log loss {loss:.5f}, peak {each.megabytes:,.0f} MB")


def predict(folder: Path, rows: int, repeats: int) -> None:
    model = folder / "model.json"
    for copies in (1, 10):
        run(*PYTHON, GENERATE, folder / "rows", rows, copies)
        if copies == 1:
            run(*OURS, "train", folder / "rows.csv", "--model", model)
        for kind in ("csv", "parquet"):
            done = run(*OURS, "predict", model, folder / f"rows.{kind}", "-o", os.devnull)
            cost = f"{done.seconds:.1f} s, peak {done.megabytes:,.0f} MB"
            print(f"predict, {rows * copies:,} rows of {kind}: {cost}")


def start(folder: Path, rows: int, repeats: int) -> None:
    race("--help against `import pandas`", [*OURS, "--help"], [*PYTHON, "import pandas"], repeats)
    _, script = race("train on Wine", [*OURS, "train", WINE], [*PYTHON, SCRIPT, WINE], repeats)
    cold = run(*OURS, "train", WINE, NUMBA_CACHE_DIR=str(folder / "cache")).seconds
    print(f"train on Wine, first run: {cold:.2f} s, {cold / script.seconds:.2f} of the time")


def main() -> None:
    parts = {part.__name__: part for part in (train, predict, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [args.only] if args.only else parts:
            parts[name](Path(folder), args.rows, args.repeats)


if __name__ == "__main__":
    main()
