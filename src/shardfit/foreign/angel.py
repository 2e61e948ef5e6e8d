"""The `ml.*` parameters of Angel's boosted trees, as a job."""

import re
from pathlib import Path

from shardfit.foreign.delivering import check_folder
from shardfit.foreign.documents import Pairs
from shardfit.foreign.peeking import data_files
from shardfit.foreign.settings import Keys, Settings, list_of, one_of
from shardfit.foreign.site import accept_cluster_keys, lay_site_defaults

_TRAIN, _VALID, _MODEL = "ml.train.path", "ml.valid.path", "ml.model.path"
_CLASSES, _LOSS, _METRICS = "ml.num.class", "ml.gbdt.loss.func", "ml.gbdt.eval.metric"
_PLATEAU = "ml.gbdt.reduce.lr.on.plateau"

_LOSSES = {"binary:logistic": "log", "multi:logistic": "log", "rmse": "squared"}
_METRICS_BY_TASK = {
    "binary": {"log-loss": "logloss", "cross-entropy": "logloss", "auc": "auc"},
    "multiclass": {"cross-entropy": "logloss"},
    "regression": {"rmse": "rmse"},
}
_ACCURACIES = {"error": "accuracy", "precision": "accuracy"}
_MODES = {"fp": "feature", "dp": "data", "auto": "auto"}
_IMPORTANCES = {"gain": "mean_gain", "total_gain": "gain", "weight": "count"}


def read_parameters(file: Path, pairs: Pairs, overrides: Pairs, needs_data: bool) -> Settings:
    settings = Settings(file, _fold, needs_data)
    lay_site_defaults(settings, "ANGEL_ML_", foreign_keys=r"(?!ml\.|spark\.)")
    settings.lay_over(pairs)
    settings.lay_over(overrides, "--set")
    return settings


def translate_parameters(settings: Settings) -> Keys:
    places = {_TRAIN: settings.path(_TRAIN), _VALID: settings.path(_VALID, None)}
    for key, location in places.items():
        data_files(settings, key, location)
    if (folder := settings.path(_MODEL)) and settings.needs_data:
        with settings.blaming(_MODEL):
            check_folder(folder, "angel", 1)
    for key in ("ml.predict.input.path", "ml.predict.output.path"):
        settings.only(key, advice="To predict, use `shardfit score MODEL DATA --out FILE`")
    settings.integer("ml.feature.index.range", None, ge=1)
    settings.idle("ml.feature.index.range")

    n_classes = settings.integer(_CLASSES, 2, ge=2)
    model = {"algorithm": "gbt", **_objective(settings, n_classes)}
    model |= _shape(settings) | _penalties(settings, n_classes, model) | _schedule(settings)
    model |= {
        "row_sample": settings.number("ml.instance.sample.ratio", 1.0, gt=0, le=1),
        "feature_sample": settings.number("ml.feature.sample.ratio", 1.0, gt=0, le=1),
        "parallel": settings.choice("ml.gbdt.parallel.mode", _MODES, "auto"),
    }
    importance = settings.choice("ml.gbdt.importance.type", _IMPORTANCES, "mean_gain")
    accept_cluster_keys(settings)
    return {
        "data": {"train": places[_TRAIN], "valid": places[_VALID] or 0, "target": "label"},
        "model": model,
        "deliver": {"to": [folder], "layout": "angel", "importance": importance},
    }


def _objective(settings: Settings, n_classes: int) -> Keys:
    is_regression = settings.choice(
        "ml.gbdt.task.type", {"classification": False, "regression": True}, False
    )
    loss = settings.choice(_LOSS, _LOSSES, "log")
    per_class = settings.flag("ml.gbdt.multi.tree", False)
    is_full = settings.flag("ml.gbdt.full.hessian", False)
    if is_regression or n_classes == 2:
        settings.idle("ml.gbdt.multi.tree", "ml.gbdt.full.hessian")
    if is_regression:
        settings.idle(_CLASSES, _LOSS, _METRICS)
        return {"task": "regression", "loss": "squared"}

    task = "binary" if n_classes == 2 else "multiclass"
    model: Keys = {"task": task, "loss": loss}
    known = _METRICS_BY_TASK[task] | _ACCURACIES
    if loss == "squared":
        known = {"rmse": "rmse", "auc": "auc"}
    metrics = settings.get(_METRICS, list_of(one_of(known)), [], [])
    if metrics:  # the loss's own goes first, and so judges the rounds
        model["metrics"] = list(dict.fromkeys([next(iter(known.values())), *metrics]))
    if task == "multiclass":
        if settings.are_sound(_LOSS) and settings.text(_LOSS, "multi").lower()[:5] != "multi":
            settings.refuse(_LOSS, f"must be multi:logistic for {n_classes} classes")
        if per_class and is_full:
            settings.refuse("ml.gbdt.multi.tree", "and ml.gbdt.full.hessian exclude each other")
        model["multiclass"] = "per_class" if per_class else "full_hessian" if is_full else "vector"
    return model


def _shape(settings: Settings) -> Keys:
    depth = settings.integer("ml.gbdt.tree.max.depth", 6, ge=1, le=30)
    n_leaves = (settings.integer("ml.gbdt.max.node.num", 2 ** (depth + 1), ge=3) + 1) // 2
    is_leaf_wise = settings.flag("ml.gbdt.leaf.wise", False)
    least = settings.integer("ml.gbdt.min.node.instance", 1024, ge=0)
    min_rows = least // 2 + 1
    if min_rows > 1:
        settings.notes.append(
            f"Angel splits only nodes of over {least:,} rows (ml.gbdt.min.node.instance). "
            f"Here, each leaf needs {min_rows:,} (model.min_rows), which also keeps those whole."
        )
    limit = {"max_leaves": n_leaves, "growth": "leaf" if is_leaf_wise else "level"}
    return {
        "max_depth": depth,
        **(limit if n_leaves < 2**depth else {}),
        "min_rows": min_rows,
        "max_bins": settings.integer("ml.gbdt.split.num", 20, ge=2, le=65_535),
    }


def _penalties(settings: Settings, n_classes: int, model: Keys) -> Keys:
    l1 = settings.number("ml.gbdt.reg.alpha", 0.0, ge=0)
    if (l2 := settings.number("ml.gbdt.reg.lambda", 1.0, ge=0)) < 1:
        settings.notes.append(f"ml.gbdt.reg.lambda is raised from {l2:g} to 1, as Angel does.")
        l2 = 1.0
    if model.get("multiclass") == "full_hessian":
        settings.idle("ml.gbdt.reg.alpha")
        l1 = 0.0
    # Angel takes lambda off each gain. That of a vector leaf is a mean over the classes.
    n_terms = n_classes if model.get("multiclass") in ("vector", "full_hessian") else 1
    return {
        "l1": l1,
        "l2": l2,
        "min_gain": (settings.number("ml.gbdt.min.split.gain", 0.0, ge=0) + l2) * n_terms,
        "min_child_weight": settings.number("ml.gbdt.min.child.weight", 0.0, ge=0),
        "max_leaf_weight": settings.number("ml.gbdt.max.leaf.weight", 0.0, ge=0) or None,
    }


def _schedule(settings: Settings) -> Keys:
    patience = settings.integer(f"{_PLATEAU}.patient", 5, ge=1)
    n_plateaus = max(settings.integer(f"{_PLATEAU}.early.stop", 3), 0)
    decay = {
        "early_stopping": patience * n_plateaus,
        "decay_after": patience,
        "decay_factor": settings.number(f"{_PLATEAU}.decay.factor", 0.1, gt=0, lt=1),
    }
    return {
        "rounds": settings.integer("ml.gbdt.round.num", 20, ge=1, le=1_000_000),
        "learning_rate": settings.number("ml.learn.rate", 0.1, gt=0, le=1),
        **(decay if settings.flag(_PLATEAU, True) else {"early_stopping": 0}),
        "min_improvement": settings.number(f"{_PLATEAU}.threshold", 1e-4, ge=0),
        "keep_best": settings.flag("ml.gbdt.best.checkpoint", True),
    }


def _fold(key: str) -> str:
    """A key may come from Spark's configuration, or from the environment."""
    return re.sub(r"^(spark|angel)\.(?=ml\.)", "", key.lower().replace("_", "."))
