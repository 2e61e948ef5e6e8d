"""Refuses parameters that do not suit a table. It needs no rows and no JAX, so `check` can ask."""

from collections.abc import Sequence
from itertools import pairwise

from shardfit.data.settings import Task
from shardfit.data.target import Target
from shardfit.errors import InputError, listing
from shardfit.fields.meta import Inputs
from shardfit.nets.params import Loss, NetParams, OutputActivation, is_full_batch

SPARSE_ROWS = "A net needs dense rows, and these are sparse. Make them dense, or use trees."
_MOST_UNITS = 65_536
_MOST_WEIGHTS = 1_000_000_000  # of all the bags, which every worker holds whole
_OUTPUTS: dict[Task, list[OutputActivation]] = {  # the first is the default
    "binary": ["sigmoid"],
    "multiclass": ["softmax", "sigmoid"],
    "regression": ["linear", "sigmoid"],
}


def check_net(params: NetParams, inputs: Inputs | None, target: Target | None) -> None:
    """Sparse data has no `inputs`, and the head of a file may not settle the target."""
    if inputs is None:
        raise InputError(SPARSE_ROWS)
    _check_layers(params)
    _check_optimizer(params)
    if params.min_epochs > params.epochs:
        raise InputError(f"min_epochs is {params.min_epochs}, but epochs is {params.epochs}.")
    if target:
        output_and_loss(params, target.task)


def count_weights(sizes: Sequence[int]) -> int:
    """With the biases. `sizes` has the number of inputs, then each layer's units."""
    return sum((n_before + 1) * n_units for n_before, n_units in pairwise(sizes))


def output_and_loss(params: NetParams, task: Task) -> tuple[OutputActivation, Loss]:
    output = params.output_activation or _OUTPUTS[task][0]
    loss = params.loss or ("squared" if task == "regression" else "log")
    if output not in _OUTPUTS[task]:
        raise InputError(
            f"output_activation is {output!r}, but a {task} task takes {listing(_OUTPUTS[task])}."
        )
    if (output, loss) == ("linear", "log"):
        raise InputError("For regression, the loss 'log' needs the output_activation 'sigmoid'.")
    return output, loss


def fewest_weights(params: NetParams) -> int:
    """With one input and one output, as the first rows do not settle how many there are."""
    return params.bags * count_weights([1, *params.hidden, 1])


def _check_layers(params: NetParams) -> None:
    if not all(1 <= units <= _MOST_UNITS for units in params.hidden):
        raise InputError(f"hidden is {params.hidden}, but a layer has 1 to {_MOST_UNITS:,} units.")
    if (n_weights := fewest_weights(params)) > _MOST_WEIGHTS:
        raise InputError(
            f"hidden is {params.hidden}, which with {params.bags} bag(s) makes {n_weights:,} "
            f"weights or more. A model has at most {_MOST_WEIGHTS:,}. Lower hidden or bags."
        )
    if len(params.activation) not in (1, len(params.hidden)):
        raise InputError(
            f"activation lists {len(params.activation)}, but hidden has {len(params.hidden)} "
            "layer(s). Give one activation for all, or one for each."
        )
    if params.dropout and not params.hidden:
        raise InputError("dropout needs a hidden layer.")


def _check_optimizer(params: NetParams) -> None:
    name = params.optimizer
    if is_full_batch(params) and params.batch_size not in (None, "all"):
        raise InputError(f"The optimizer {name!r} takes all the rows at once, so no batch_size.")
    if params.momentum is not None and name not in ("backprop", "momentum", "nesterov"):
        raise InputError(f"momentum is set, but the optimizer {name!r} has none.")
    if name == "scg" and (params.dropout or params.flat_spot):
        raise InputError("The optimizer 'scg' needs true gradients, so no dropout or flat_spot.")
