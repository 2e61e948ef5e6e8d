"""The arrays that the grower and the kernels exchange. `native/common/records.h` mirrors them.

gradients   (rows, width - 1) int32: each output's gradient, then the criterion's Hessian entries
sums        (..., width) int64: the sums of those, then the count of rows
histogram   (bins, width) sums; feature f has the bins from offsets[f] up to offsets[f + 1]
segment     (2,) int32: the start and size of a node's run in the array of row indices
query       (7,) int64: a node whose best split is wanted
split       int64: a test, its merit, its set, its left sums and its right sums, in one record so
            that it travels in one collective
node        (6,) int32
tree span   (3,) int32: a tree's first node, its node count, and the first output that it adds to

A numeric split sends bins 1 to `threshold` left, and the missing bin where `missing_left` says.
A categorical split has a set of bins, which may hold the missing bin, and sends those left.
"""

from typing import NamedTuple

from jax import Array

GRADIENT_BITS = 30

ROWS = -1  # the last column of sums

# Columns of a query. SLOT is its histogram's place in the pool, and is -1 if there is no node.
# It draws the features whose ticket under KEY is at most CUTOFF. The last two bound its steps,
# and hold a float64's bits.
SLOT, START, SIZE, KEY, CUTOFF, LOWEST, HIGHEST = range(7)
SEGMENT, BOUNDS = slice(START, SIZE + 1), slice(LOWEST, HIGHEST + 1)

# Columns of splits and nodes alike.
FEATURE, THRESHOLD, MISSING_LEFT, SET_SIZE = range(4)

# Further columns of a split. The better has the lower TIER (0 for a drawn feature), then the
# higher GAIN (a float64's bits), then the lower RANK (the feature or, if nodes draw, its ticket).
# Where no split gains, all is zero but the left sums, which are the node's.
GAIN, TIER, RANK, SET = range(4, 8)

# Further columns of a node. LEFT counts from the tree's root and is 0 in a leaf.
# The right child follows the left one.
SET_START, LEFT = 4, 5

# Kinds of feature.
DECREASING, NUMBER, INCREASING, CATEGORY = range(-1, 3)


class Sparse(NamedTuple):
    """The cells outside their feature's zero bin: a row's by feature, and a column's by bin."""

    bins: Array  # (cells,)
    indices: Array  # (cells,) int32: the feature of a row's cell, or the row of a column's
    starts: Array  # (rows or columns + 1,) int64
    zero_bins: Array  # (features,) int32


Matrix = Array | Sparse


class Layout(NamedTuple):
    """Where some features lie in a histogram."""

    offsets: Array  # (features + 1,) int32
    features: Array  # (features,) int32: each one's number in the whole table, or -1 for padding
    kinds: Array  # (features,) int32


class Rules(NamedTuple):
    """What a split must satisfy, as float64 scalars. Kernels take them in integer units."""

    l1: Array
    l2: Array
    min_gain: Array
    min_gain_per_weight: Array
    min_child_weight: Array
    min_rows: Array
    category_smoothing: Array
    min_category_rows: Array
    min_set_rows: Array
    draws_by_node: Array  # if 1, a node that cannot split on what it drew goes on drawing
    random_thresholds: Array  # the rows that `sampling.drawn_rows_before` draws; 0 for all


class Trees(NamedTuple):
    """Any number of trees, ready to be walked."""

    spans: Array  # (trees, 3) int32
    nodes: Array  # (nodes, 6) int32
    sets: Array  # (any,) int32, never empty
    values: Array  # (nodes, outputs of a leaf) float64
