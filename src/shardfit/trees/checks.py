"""Refuses parameters that do not suit a table. It needs no rows and no JAX, so `check` can ask."""

from shardfit.algorithms.bagging import check_bagging
from shardfit.data.target import Target
from shardfit.errors import InputError, listing, suggestion
from shardfit.fields.meta import Inputs
from shardfit.trees.params import AutoParams, BoostingParams, ForestParams, TreeParams

_MAX_FULL_CLASSES = 100  # each bin has a sum for each pair of classes
_METRICS = {
    "binary": ["logloss", "auc", "accuracy"],
    "multiclass": ["logloss", "accuracy"],
    "regression": ["rmse", "mae"],
}


def check_boosting(params: BoostingParams, inputs: Inputs | None, target: Target | None) -> None:
    """Skips what it cannot know: the head of a file may not settle the features or the task."""
    check_monotone(params, inputs, target)
    check_bagging(params)
    if params.few_categories != BoostingParams.few_categories and not params.target_statistics:
        raise InputError("few_categories is set, so target_statistics must be true.")
    if params.quantile != BoostingParams.quantile and params.loss != "quantile":
        raise InputError("quantile is set, so loss must be 'quantile'.")
    if params.huber_delta is not None and params.loss != "huber":
        raise InputError("huber_delta is set, so loss must be 'huber'.")
    if target is None:
        return
    fits_labels = params.loss == "squared" and target.task == "binary"
    suits_task = fits_labels or (params.loss == "log") != (target.task == "regression")
    if params.loss is not None and not suits_task:
        advice = " For counts or ratings, set the task to regression." * (params.loss != "log")
        raise InputError(f"loss is {params.loss!r}, but the task is {target.task}.{advice}")
    known = _METRICS[target.task] + [params.loss] * (
        params.loss in ("huber", "quantile", "poisson")
    )
    known = ["rmse", "auc"] if fits_labels else known
    if unknown := [name for name in params.metrics or () if name not in known]:
        raise InputError(
            f"metrics lists {listing(unknown)}, but this task and loss have {listing(known)}."
        )
    if target.task == "multiclass" and params.multiclass == "full_hessian":
        if params.l1 or not params.l2:
            raise InputError("With the full Hessian, l2 must be above 0, and l1 must be 0.")
        if len(target.classes) > _MAX_FULL_CLASSES:
            raise InputError(f"The full Hessian takes at most {_MAX_FULL_CLASSES} classes.")


def check_boosting_export(format: str, params: BoostingParams, task: str | None) -> None:
    if format != "xgboost":
        return
    bags, loss = params.bags, params.loss
    has_classes = task in ("binary", "multiclass")
    if has_classes and loss == "squared":
        raise InputError(
            "export: XGBoost cannot clip a score to between 0 and 1, as model.loss 'squared' does "
            "for classes. Use the loss 'log', or export 'onnx' or 'pmml'."
        )
    if bags > 1 and (has_classes or loss in ("log", "poisson")):
        raise InputError(
            f"export: XGBoost cannot average the scores of {bags} bags under the loss "
            f"{loss or 'log'!r}. Set model.bags to 1, or export 'onnx' or 'pmml'."
        )


def check_forest(params: ForestParams, inputs: Inputs | None, target: Target | None) -> None:
    check_monotone(params, inputs, target)
    if params.impurity == "entropy" and (params.increasing or params.decreasing):
        raise InputError("increasing and decreasing cannot be used with the impurity 'entropy'.")
    if params.impurity in ("gini", "entropy") and target and target.task == "regression":
        raise InputError(f"impurity is {params.impurity!r}, which needs classes, not regression.")


def monotone_signs(params: TreeParams | AutoParams, inputs: Inputs) -> dict[int, int]:
    """1 or -1 for each feature that is listed, by its position."""
    signs: dict[int, int] = {}
    for key, sign in (("increasing", 1), ("decreasing", -1)):
        for column in getattr(params, key) or ():
            if column in inputs.dropped:
                continue
            index = _position(inputs, column, key)
            if inputs.is_categorical[index]:
                raise InputError(f"{key} lists {column!r}, but categories have no order.")
            if index in inputs.with_parts:
                raise InputError(
                    f"{key} lists {column!r}, but its weekday and other parts are inputs too, "
                    "which could move the score either way. Name it, and train it afresh."
                )
            if signs.setdefault(index, sign) != sign:
                raise InputError(f"{column!r} cannot be both increasing and decreasing.")
    return signs


def check_monotone(
    params: TreeParams | AutoParams, inputs: Inputs | None, target: Target | None
) -> None:
    if (params.increasing or params.decreasing) and target and target.task == "multiclass":
        raise InputError("increasing and decreasing need one score, so no multiclass task.")
    if inputs:
        monotone_signs(params, inputs)


def _position(inputs: Inputs, column: str | int, key: str) -> int:
    names = list(inputs.names)
    if str(column) in names:
        return names.index(str(column))
    if isinstance(column, int) and 0 <= column < len(names):
        return column
    hint = suggestion(str(column), names[:10_000])
    raise InputError(f"{key} lists {column!r}, which is not a feature.{hint}")
