"""What the bags of one fit share: the workers, the plan, and the rows dealt to them."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfit.algorithms.problem import StreamedProblem
from shardfit.fields.transforms import transformed_names
from shardfit.hashing import row_hashes
from shardfit.nets.blocks import Block, Blocks
from shardfit.nets.checks import output_and_loss
from shardfit.nets.design import Design
from shardfit.nets.net import Floats, Layer, Net
from shardfit.nets.params import NetParams, is_full_batch, l2_of
from shardfit.nets.programs import Lanes, Plan, Route, compiled
from shardfit.nets.scales import measure
from shardfit.parallel.progress import note_progress
from shardfit.parallel.workers import Workers, padded_size

_USUAL_BATCH, _LEAST_BATCH, _LEAST_STEPS = 256, 16, 32
_SUMMING_LANES = {"cpu": 512, "gpu": 16_384}  # rows at a time, when a step takes them all


class DealtBlock(NamedTuple):
    numbers: NDArray[np.int64]  # (this process's workers, depth, lanes)
    weight: NDArray[np.float32]  # likewise
    lanes: Lanes  # on the workers


class Session:
    def __init__(
        self, problem: StreamedProblem, params: NetParams, workers: Workers, files: ExitStack
    ) -> None:
        self.workers, target = workers, problem.fields.target
        self.n_lanes = _count_lanes(params, problem.sets["train"].n_rows, workers)
        n_inputs = len(transformed_names(problem.fields.features))
        blocks = {
            name: Blocks(stream, n_inputs, self.n_lanes, workers, files if params.on_disk else None)
            for name, stream in problem.sets.items()
        }
        output, loss = output_and_loss(params, target.task)
        n_classes = len(target.classes) if target.task == "multiclass" else 0
        self.scales = measure(blocks["train"], output, n_classes)

        sizes = n_inputs, *params.hidden, len(self.scales.output_biases)
        activations = *(params.activation * len(params.hidden))[: len(params.hidden)], output
        design = Design(sizes, activations, loss, params.flat_spot)
        has_penalty = params.l1 > 0 or l2_of(params) > 0
        self.optimizer = params.optimizer
        compiled_in = None if is_full_batch(params) else params.optimizer
        self.plan = Plan(design, compiled_in, params.dropout > 0, has_penalty, workers.on_gpu)

        self.sets: dict[str, Iterable[DealtBlock]] = {
            name: _EachTime(self._deal, own) if params.on_disk else list(map(self._deal, own))
            for name, own in blocks.items()
        }

    def run(
        self, program: Callable[..., Any], state: Any, block: DealtBlock, route: Route, shared: Any
    ) -> Any:
        """`state` is on the workers."""
        note_progress()
        placed = self.workers.place([Route(*own) for own in zip(*route, strict=True)])
        return compiled(program, self.plan, self.workers)(state, (block.lanes, placed), shared)

    def on_workers(self, state: Any) -> Any:
        return self.workers.place([state] * len(self.workers.ranks))

    def net(self, flat: NDArray[Any]) -> Net:
        """Its last layer undoes the scaling of the target."""
        design, scales = self.plan.design, self.scales
        *hidden, (weights, biases) = design.layers(flat.astype(np.float64))
        last = weights * scales.spread[:, None], biases * scales.spread + scales.centre
        named = zip([*hidden, last], design.activations, strict=True)
        return Net(tuple(Layer(*layer, activation) for layer, activation in named))

    def error(self, losses: Floats) -> dict[str, float]:
        """From each output's mean loss, in the target's own units."""
        if self.plan.design.loss == "squared":
            return {"rmse": math.sqrt(np.mean(2 * losses * self.scales.spread**2))}
        return {"logloss": self.mean_loss(losses)}

    def mean_loss(self, losses: Floats) -> float:
        """Over the outputs, of which a softmax's count as one."""
        return float(losses.sum() if "softmax" in self.plan.design.activations else losses.mean())

    def _deal(self, parts: list[Block]) -> DealtBlock:
        numbers = np.stack([part.numbers for part in parts])
        weight = np.stack([part.weight for part in parts]) / self.scales.mean_weight
        lanes = self.workers.place(list(map(self._lanes, parts)))
        return DealtBlock(numbers, weight.astype(np.float32), lanes)

    def _lanes(self, block: Block) -> Lanes:
        scales = self.scales
        target = (block.target - scales.centre) / np.where(scales.spread > 0, scales.spread, 1)
        target[block.weight == 0] = 0
        keys = row_hashes(0, "dropout", block.numbers).astype(np.uint32)
        return Lanes(block.inputs, target.astype(np.float32), keys)


@dataclass(frozen=True)
class _EachTime:
    """Reads and deals the blocks anew for each pass, and so holds one at a time."""

    deal: Callable[[list[Block]], DealtBlock]
    blocks: Blocks

    def __iter__(self) -> Iterator[DealtBlock]:
        return map(self.deal, self.blocks)


def _count_lanes(params: NetParams, n_rows: int, workers: Workers) -> int:
    if is_full_batch(params):
        return min(_SUMMING_LANES["gpu" if workers.on_gpu else "cpu"], padded_size(n_rows))
    if isinstance(params.batch_size, int):
        return min(params.batch_size, n_rows)
    fitting = 1 << max(n_rows // _LEAST_STEPS, _LEAST_BATCH).bit_length() - 1
    return min(_USUAL_BATCH, fitting)
