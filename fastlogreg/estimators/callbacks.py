"""scikit-learn's callbacks, which it has from version 1.9. A fit is one task with no subtasks."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter

Fit = Callable[..., Warning | None]  # takes X, y, sample_weight and the rest


def run(model: Any, fit: Fit, X: Any, y: Any, sample_weight: Any, *rest: Any) -> Warning | None:
    """Call `fit`, between the hooks of any callbacks that the model has."""
    if "_skl_callbacks" not in vars(model):
        return fit(X, y, sample_weight, *rest)
    from sklearn.callback import with_callbacks

    @with_callbacks
    def announced(model: Any) -> Warning | None:
        task, shared = model._init_callback_context(), {"estimator": model, "X": X, "y": y}
        begin, end = (_metadata(model, hook, sample_weight) for hook in ("begin", "end"))
        task.call_on_fit_task_begin(**shared, metadata=begin)
        warning = fit(X, y, sample_weight, *rest)
        task.call_on_fit_task_end(**shared, metadata=end, reconstruction_attributes={})
        return warning

    return announced(model)


def _metadata(model: Any, hook: str, sample_weight: Any) -> dict[str, Any] | None:
    if sample_weight is None:
        return None
    given, routing = {"sample_weight": sample_weight}, model.get_metadata_routing()
    if not (get_config()["enable_metadata_routing"] and isinstance(routing, MetadataRouter)):
        return given
    routed = routing.route_params(caller="fit", params=given)
    return routed.get("callback", {}).get(f"on_fit_task_{hook}")
