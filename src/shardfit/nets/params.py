"""The keys of `model:` for neural nets."""

from dataclasses import dataclass
from typing import Literal, get_args

from shardfit.fields.params import BinningParams
from shardfit.parameters import list_parameter, parameter

Activation = Literal[
    "relu", "leaky_relu", "swish", "tanh", "ptanh", "sigmoid", "log", "sin", "linear"
]
OutputActivation = Literal["linear", "sigmoid", "softmax"]
Loss = Literal["log", "squared"]
Combine = Literal["mean", "median", "min", "max"]
FullBatchRule = Literal["backprop", "quickprop", "rprop", "manhattan", "scg"]
Optimizer = Literal["adam", "adagrad", "rmsprop", "momentum", "nesterov", FullBatchRule]


@dataclass(kw_only=True, eq=False, repr=False)
class NetParams(BinningParams):
    hidden: list[int] = list_parameter(
        [100, 50],
        "The units in each hidden layer; `[]` for a linear or logistic model. "
        "A layer has at most 65,536, and all the bags together at most a billion weights.",
    )
    activation: list[Activation] = list_parameter(
        ["relu"], "The activation of all hidden layers, or a list with one for each."
    )
    output_activation: OutputActivation | None = parameter(
        None, "By default `sigmoid` for binary, `softmax` for multiclass, `linear` for regression."
    )
    loss: Loss | None = parameter(
        None, "By default `log` for classes, and `squared` for regression."
    )
    l1: float = parameter(0.0, "L1 penalty on the weights, added to the mean loss.", ge=0)
    l2: float | None = parameter(
        None, "L2 penalty on the weights. By default 0.0001, or 0 with no hidden layer.", ge=0
    )
    dropout: float = parameter(
        0.0, "The share of hidden units that each training row leaves out.", ge=0, lt=1
    )

    optimizer: Optimizer = parameter(
        "adam", "The update rule. The last five take one step an epoch, from all the rows."
    )
    learning_rate: float | None = parameter(
        None, "By default, one that suits the optimizer. `rprop` and `scg` need none.", gt=0
    )
    momentum: float | None = parameter(
        None, "By default 0.9 for `momentum` and `nesterov`, and 0.5 for `backprop`.", ge=0, lt=1
    )
    flat_spot: float = parameter(
        0.0, "Added to each sigmoid's slope, so that a saturated unit goes on learning.", ge=0
    )
    batch_size: Literal["all"] | int | None = parameter(
        None, "Rows in a step. By default 256, or fewer for a small table.", ge=1
    )
    epochs: int = parameter(200, "Most passes over the training rows.", ge=1, le=1_000_000)

    early_stopping: int = parameter(
        20, "With validation rows, stop after this many epochs with no better one; 0 never.", ge=0
    )
    keep_best: bool = parameter(
        True, "Whether to keep the epoch with the least validation (or else training) error."
    )
    min_epochs: int = parameter(1, "The first epoch that can be the best.", ge=1)
    interim_every: int = parameter(
        0, "Save each bag as a model of its own after every so many epochs; 0 never.", ge=0
    )

    bags: int = parameter(1, "Nets to train, each on its own sample of rows.", ge=1, le=1000)
    bag_sample: float = parameter(
        1.0, "The draws for each bag, as a share of its training rows.", gt=0, le=1
    )
    bag_replacement: bool | None = parameter(
        None, "Whether a bag may draw a row more than once. By default, if there are several."
    )
    bag_valid: float | None = parameter(
        None,
        "The share of the training rows that each bag holds out to judge its epochs, "
        "in place of `data.valid`.",
        ge=0,
        lt=1,
    )
    bag_fixed: bool = parameter(
        False, "Whether each bag draws and holds out the same rows whatever the seed."
    )
    bags_together: bool = parameter(
        True, "Whether the bags train side by side, or in turn. The model is the same."
    )
    combine: Combine = parameter("mean", "How the bags' scores become one.")
    on_disk: bool = parameter(
        False, "Whether to stream the rows from a temporary file. The model is the same."
    )


def l2_of(params: NetParams) -> float:
    return 1e-4 * bool(params.hidden) if params.l2 is None else params.l2


def is_full_batch(params: NetParams) -> bool:
    return params.batch_size == "all" or params.optimizer in get_args(FullBatchRule)
