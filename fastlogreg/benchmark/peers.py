"""The table of peers: what each can solve, and the layout it likes."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from fastlogreg.benchmark import adapters, clock, external, ladder
from fastlogreg.benchmark.adapters import Settings
from fastlogreg.benchmark.problem import Problem, Solution

MAX_HESSIAN = 10_000  # Parameters; a dense Hessian of more would exhaust the memory.
# Coordinate descent is blind to a column's scale, so its intercept column can be large at no cost.
LARGE_SCALING = 1000.0


def by_rows(X: Any) -> Any:
    return sparse.csr_matrix(X, copy=True) if sparse.issparse(X) else np.array(X, order="C")


def by_columns(X: Any) -> Any:
    return sparse.csc_matrix(X) if sparse.issparse(X) else np.array(X, order="F")


@dataclass(frozen=True)
class Peer:
    """One solver of one library. `fit` gets a problem, `layout(X)` and the run's settings.

    A peer that has a `server` runs in another environment, and has no `fit` here.
    """

    library: str
    solver: str
    module: str
    fit: Callable[[Problem, Any, Settings], Solution] | None
    suits: Callable[[Problem], bool] = lambda problem: True
    layout: Callable[[Any], Any] = by_rows
    tasks: tuple[str, ...] = ("fit",)
    losses: tuple[str, ...] = ("binary", "ovr")
    penalties: tuple[str, ...] = ("l2",)
    extras: tuple[str, ...] = ()
    scaling: float | None = None  # Where the intercept is a penalised column, its first value.
    own_ovr: bool = False  # It holds the GIL, or spreads the classes over threads itself.
    jit: bool = False  # It compiles on first use, and starts no OpenMP threads.
    fractions: bool = False  # It fits proportions as they are, and needs no expanded rows.
    server: external.Server | None = None
    first_tol: float = ladder.FIRST_TOL  # Where the search for its tolerance starts.

    @property
    def name(self) -> str:
        return f"{self.library} {self.solver}".strip()

    @property
    def installed(self) -> bool:
        if self.server:
            return self.server.available
        return find_spec(self.module.partition(".")[0]) is not None

    def accepts(self, problem: Problem) -> bool:
        return (
            problem.task in self.tasks
            and problem.loss in self.losses
            and problem.penalty in self.penalties
            and problem.extras <= set(self.extras)
            and not (self.own_ovr and problem.y.ndim == 2)
            and self.suits(problem)
        )

    def load(self, problem: Problem) -> Any:
        """The data, as the peer likes it."""
        return self.server.store(problem) if self.server else self.layout(problem.X)

    def prepare(self, problem: Problem, data: Any) -> Callable[[Settings], tuple[float, Solution]]:
        """The timed call. Call this after a first fit, when the thread pools are loaded."""
        serial = self.solver.endswith("serial")  # A library's threads can lose to one.
        if self.server:
            return self.server.start(problem, data.name, 1 if serial else joblib.cpu_count())
        if serial:
            threadpool_limits(1)
        call = self._call(problem, data)
        return lambda settings: clock.timed(partial(call, settings))

    def _call(self, problem: Problem, data: Any) -> Callable[[Settings], Solution]:
        fit = self.fit
        assert fit is not None
        if problem.loss != "ovr" or self.own_ovr:
            if problem.task == "cv":  # A thread a fold, so none for BLAS.
                threadpool_limits(1)
            return partial(fit, problem, data)
        threadpool_limits(1)
        y = problem.y if problem.y.ndim == 2 else problem.y[:, None] == np.arange(problem.n_classes)
        each = [replace(problem, y=column.astype(np.intp)) for column in y.T]

        def a_thread_a_class(settings: Settings) -> Solution:
            single = settings._replace(threads=1)
            with ThreadPoolExecutor(settings.threads) as pool:
                return adapters.stack(list(pool.map(lambda one: fit(one, data, single), each)))

        return a_thread_a_class


def _parameters(problem: Problem) -> int:
    return int(problem.X.shape[1] * (problem.n_classes if problem.loss == "multinomial" else 1))


def _narrow(problem: Problem) -> bool:
    return _parameters(problem) <= MAX_HESSIAN


def _smooth(problem: Problem) -> bool:
    return problem.penalty == "l2" and problem.lower_bounds is None


def _penalised(problem: Problem) -> bool:
    return bool(np.isfinite(problem.C))


ANY_LOSS = ("binary", "ovr", "multinomial")
ANY_PENALTY = ("l2", "l1", "elasticnet")
GLUM_EXTRAS = ("sample_weight", "offset", "penalty_factor")
SKLEARN = "scikit-learn"


def _sklearn_peer(solver: str, **traits: Any) -> Peer:
    name = solver.removesuffix("-dual").removesuffix("-serial")
    fit = partial(adapters.sklearn, solver=name, dual=solver.endswith("-dual"))
    traits = {"tasks": ("fit", "cv", "path"), "losses": ANY_LOSS} | traits
    return Peer(SKLEARN, solver, "sklearn.linear_model", fit, extras=("sample_weight",), **traits)


def _intelex_peer(solver: str) -> Peer:  # On anything but dense L2 it calls scikit-learn.
    fit, dense = partial(adapters.intelex, solver=solver), lambda problem: not problem.is_sparse
    return Peer("intelex", solver, "sklearnex.linear_model", fit, dense, losses=ANY_LOSS)


def _glum_peer(solver: str, **traits: Any) -> Peer:
    fit = partial(adapters.glum, solver=solver)
    traits.setdefault("extras", GLUM_EXTRAS)
    traits |= {"layout": by_columns, "fractions": True}
    return Peer("glum", solver, "glum", fit, **traits)


def _liblinear_peer(solver: str, **traits: Any) -> Peer:
    fit, module = partial(adapters.liblinear, dual=solver == "dual"), "liblinear.liblinearutil"
    return Peer(
        "liblinear", solver, module, fit, _penalised, adapters.liblinear_rows, jit=True, **traits
    )


def _snapml_peer(solver: str) -> Peer:
    dual = solver.startswith("dual")

    def layout(X: Any) -> Any:
        # Its primal solver leaves the intercept at zero, so it gets a column for one.
        X = X if dual else _with_column(X, LARGE_SCALING)
        return (by_rows if dual else by_columns)(X.astype(np.float32))  # It knows no float64.

    def fit(problem: Problem, X: Any, run: Settings) -> Solution:
        run = run if dual else run._replace(scaling=LARGE_SCALING)
        # Its threads need more epochs than one does, and may lose to it.
        return adapters.snapml(
            problem, X, run._replace(threads=1) if "serial" in solver else run, dual
        )

    traits: dict[str, Any] = {"scaling": 1.0} if dual else {"penalties": ("l2", "l1")}
    return Peer("snapml", solver, "snapml", fit, _penalised, layout, own_ovr=True, **traits)


def _statsmodels_peer(solver: str, module: str, fit: Any, **traits: Any) -> Peer:
    return Peer("statsmodels", solver, f"statsmodels.{module}", fit, **traits)


def _path_peer(library: str, solver: str, server: external.Server) -> Peer:
    return Peer(
        library, solver, library, None, tasks=("path",), losses=("binary",),
        penalties=("l1", "elasticnet"), server=server, first_tol=1e-9,
    )  # fmt: skip


def _with_column(X: Any, value: float = 1.0) -> Any:
    column = np.full((X.shape[0], 1), value)
    return sparse.hstack([X, column]) if sparse.issparse(X) else np.hstack([X, column])


_BIAS_COLUMN: dict[str, Any] = {"losses": ("binary", "ovr"), "suits": _penalised, "scaling": 1.0}
_ORDINAL: dict[str, Any] = {"tasks": ("ordinal",), "losses": ("ordinal",)}
_ORDERED = "miscmodels.ordinal_model"
PEERS = {
    peer.name: peer
    for peer in [
        _sklearn_peer("newton-cholesky", suits=_narrow),
        _sklearn_peer("newton-cg"),
        _sklearn_peer("lbfgs"),
        _sklearn_peer("lbfgs-serial"),
        _sklearn_peer("liblinear", penalties=("l2", "l1"), **_BIAS_COLUMN),
        _sklearn_peer("liblinear-dual", **_BIAS_COLUMN),
        _sklearn_peer("sag"),
        _sklearn_peer("saga", penalties=ANY_PENALTY),
        _intelex_peer("newton-cg"),
        _intelex_peer("lbfgs"),
        _glum_peer("irls-ls", suits=_narrow),
        _glum_peer(
            "irls-cd",
            suits=lambda problem: _narrow(problem) and not _smooth(problem),
            penalties=ANY_PENALTY,
            extras=(*GLUM_EXTRAS, "lower_bounds"),
        ),
        _glum_peer("lbfgs"),
        *map(_snapml_peer, ["dual", "dual-serial", "primal", "primal-serial"]),
        _liblinear_peer("primal", penalties=("l2", "l1")),
        _liblinear_peer("dual", scaling=1.0),
        Peer(
            "cyanure",
            "",
            "cyanure.estimators",
            adapters.cyanure,
            _penalised,
            losses=ANY_LOSS,
            penalties=ANY_PENALTY,
            own_ovr=True,
        ),
        Peer(
            "skglm", "", "skglm", adapters.skglm, layout=by_columns, penalties=ANY_PENALTY, jit=True
        ),
        _path_peer("glmnet", "", external.GLMNET),
        _path_peer("adelie", "", external.ADELIE),
        _path_peer("adelie", "serial", external.ADELIE),
        _statsmodels_peer(
            "Logit",
            "discrete.discrete_model",
            adapters.logit,
            layout=_with_column,
            tasks=("summary",),
        ),
        _statsmodels_peer(
            "ordered-lbfgs", _ORDERED, partial(adapters.ordered, method="lbfgs"), **_ORDINAL
        ),
        _statsmodels_peer(
            "ordered-bfgs", _ORDERED, partial(adapters.ordered, method="bfgs"), **_ORDINAL
        ),
    ]
}

# By kind of data, who tends to win. They run first, so that the others can be cut off early.
FAVOURITES = {
    "tall": ["newton-cholesky", "intelex newton-cg", "glum irls-ls", "intelex lbfgs"],
    "wide": ["intelex lbfgs", "learn newton-cg", "learn lbfgs", "liblinear primal"],
    "sparse": ["liblinear primal", "snapml dual-serial", "snapml dual", "learn newton-cg"],
    "l1": [
        "glmnet",
        "adelie",
        "adelie serial",
        "liblinear primal",
        "learn liblinear",
        "cyanure",
        "skglm",
    ],
}
WIDE = 500  # Parameters, beyond which forming the Hessian seldom pays.


def line_up(problem: Problem, wanted: Sequence[str] = ()) -> list[Peer]:
    """The installed peers that can solve `problem`, likeliest winner first.

    `wanted` keeps only those whose names contain one of its words.
    """
    for word in wanted:
        if not any(word in name for name in PEERS):
            raise ValueError(f"No peer is named {word!r}; choose from: {', '.join(PEERS)}.")
    kind = "wide" if _parameters(problem) > WIDE else "tall"
    favourites = FAVOURITES["l1" if problem.l1_ratio else "sparse" if problem.is_sparse else kind]
    chosen = [
        peer
        for peer in PEERS.values()
        if peer.installed and peer.accepts(problem)
        if any(word in peer.name for word in wanted or [""])
    ]

    def place(peer: Peer) -> int:
        return next(
            (at for at, end in enumerate(favourites) if peer.name.endswith(end)), len(PEERS)
        )

    return sorted(chosen, key=place)
