"""Refuses an export of trees, from their counts of nodes, before any of it is written."""

import numpy as np
from numpy.typing import NDArray

from shardfit.export.limits import require_memory
from shardfit.trees.forest import Forest

REMEDY = "Lower model.max_depth, the number of trees or model.effort, raise model.min_rows"
_TIMES_THE_MODEL = 2  # about what training holds
_SET_MEMBER_BYTES = 5


def require_room(
    format_name: str, forest: Forest, counts: NDArray[np.int64], in_file: int, at_work: int
) -> None:
    """The file is held whole, and one of the pieces that `counts` lists is worked on at a time.

    The last two are the bytes that a node takes in each.
    """
    sets = _SET_MEMBER_BYTES * len(forest.sets) / max(len(forest.nodes), 1)
    need = int((in_file + sets) * counts.sum() + at_work * counts.max(initial=0))
    held = forest.nodes.nbytes + forest.values.nbytes + forest.statistics.nbytes
    require_memory(
        format_name, need, _TIMES_THE_MODEL * held, held, f"{len(forest.nodes):,} nodes", REMEDY
    )
