"""The arrays that the grower and the kernels exchange. `native/records.h` mirrors them.

gradients   (rows,) int64: the gradient in the high half, and the Hessian in the low half
sums        (..., 3) int64: gradient, Hessian and row count
histogram   (bins, 3) sums; feature f has the bins from offsets[f] up to offsets[f + 1]
segment     (2,) int32: the start and size of a node's run in the array of row indices
split       (SET + set width,) int64, in one record so that it travels in one collective
node        (6,) int32
tree span   (3,) int32: a tree's first node, its node count, and the first output that it adds to

A numeric split sends bins 1 to `threshold` left, and the missing bin where `missing_left` says.
A categorical split has a set of bins, which may hold the missing bin, and sends those left.
"""

from typing import NamedTuple

from jax import Array

GRADIENT_BITS = 30

# Columns of sums.
GRADIENT, HESSIAN, ROWS = range(3)

# Columns of splits and nodes alike.
FEATURE, THRESHOLD, MISSING_LEFT, SET_SIZE = range(4)

# Further columns of a split. GAIN holds a float64's bits; all is zero where no split gains.
GAIN = 4
LEFT_SUMS = slice(5, 8)
RIGHT_SUMS = slice(8, 11)
SET = 11

# Further columns of a node. LEFT counts from the tree's root and is 0 in a leaf.
# The right child follows the left one.
SET_START, LEFT = 4, 5


class Layout(NamedTuple):
    """Where each feature lies in a histogram."""

    offsets: Array  # (features + 1,) int32
    is_categorical: Array  # (features,) bool


class Rules(NamedTuple):
    """What a split must satisfy, as float64 scalars. Kernels take Hessians in integer units."""

    l2: Array
    min_child_weight: Array
    min_rows: Array
    category_smoothing: Array
    min_category_rows: Array


class Trees(NamedTuple):
    """Any number of trees, ready to be walked."""

    spans: Array  # (trees, 3) int32
    nodes: Array  # (nodes, 6) int32
    sets: Array  # (any,) int32, never empty
    values: Array  # (nodes, outputs of a leaf) float64
