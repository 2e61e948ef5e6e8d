"""Refuses an export of nets, from their count of weights, before any of it is written."""

from shardfit.export.limits import require_memory, require_onnx_room
from shardfit.nets.checks import fewest_weights
from shardfit.nets.params import NetParams

_WEIGHT_BYTES = 8  # in the model, and in an ONNX file
# To write a weight and prove it.
_EXPORT_BYTES, _DERIVED_BYTES = {"onnx": 40, "pmml": 280}, 660
_TRAINING_BYTES = 48  # for a weight; a fit was seen to take 58


def check_net_export(format: str, params: NetParams, task: str | None) -> None:
    """Before training, and perhaps on another machine than the export's."""
    require_room(format, fewest_weights(params), is_here=False)


def require_room(format: str, n_weights: int, n_derived: int = 0, is_here: bool = True) -> None:
    """`n_derived` of the weights are in layers that PMML must write as derived fields."""
    size, remedy = f"{n_weights:,} weights", "Lower model.hidden or model.bags"
    if format == "onnx":
        require_onnx_room(_WEIGHT_BYTES * n_weights, size, remedy)
    need = _EXPORT_BYTES[format] * (n_weights - n_derived) + _DERIVED_BYTES * n_derived
    held = _WEIGHT_BYTES * n_weights if is_here else None
    require_memory(format, need, _TRAINING_BYTES * n_weights, held, size, remedy)
