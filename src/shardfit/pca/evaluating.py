"""How much of each set's variance the components explain, and the files that describe them."""

from functools import partial
from itertools import accumulate, pairwise, starmap

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import issparse

from shardfit.algorithms.summaries import EvaluateSummary, counted
from shardfit.parallel.spread import spread
from shardfit.pca.basis import Basis, output_names, projected
from shardfit.pca.matrix import Matrix
from shardfit.pca.projection import Projection
from shardfit.pca.shards import PreparedMatrix
from shardfit.storage.store import Draft, Folder, to_json

_ROWS_SHOWN = 50


def evaluate(projection: Projection, folder: Folder, draft: Draft) -> EvaluateSummary:
    prepared, basis, metrics = PreparedMatrix.open(folder), projection.basis, {}
    for name in prepared.shards:
        matrix = prepared.matrix(name)
        if name == "train":  # whose sums the fit has made
            kept, total = np.array([basis.variances.sum(), basis.total_variance])
            kept, total = kept * (basis.n_rows - 1), total * (basis.n_rows - 1)
        else:
            ends = accumulate(prepared.shards[name].values(), initial=0)
            shards = starmap(slice, pairwise(ends))
            kept, total = np.sum([*spread(partial(_sums_of_squares, basis, matrix), shards)], 0)
        metrics[name] = {
            "explained_share": float(min(kept / total, 1)) if total else 0.0,
            "reconstruction_rmse": float(max(total - kept, 0) / matrix.n_rows / matrix.width)
            ** 0.5,
        }

    names = output_names(len(basis.variances), projection.output_column)
    columns = names, *(x.tolist() for x in (basis.variances, basis.shares, basis.shares.cumsum()))
    keys = "component", "variance", "share", "cumulative_share"
    table = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
    variance = {"format": 1, "total_variance": basis.total_variance, "components": table}
    draft.write("variance.json", to_json(variance))
    draft.write("loadings.parquet", _loadings(projection, names))
    notes = [f"The model keeps {counted(len(names), 'component')}."]
    return EvaluateSummary(
        notes=notes, warnings=[], metrics=metrics, tables={"Variance": table[:_ROWS_SHOWN]}
    )


def _sums_of_squares(basis: Basis, matrix: Matrix, rows: slice) -> tuple[float, float]:
    """Along the components, and in all. Both are about the training mean, and after scaling."""
    kept, total, weights = 0.0, 0.0, basis.components.T / basis.scale[:, None]
    for block in matrix.blocks(rows):
        kept += np.square(projected(block, basis.mean, weights)).sum()
        if issparse(block):
            columns = block.indices
            n_zeros = block.shape[0] - np.bincount(columns, minlength=matrix.width)
            total += n_zeros @ np.square(basis.mean / basis.scale)
            total += np.square((block.data - basis.mean[columns]) / basis.scale[columns]).sum()
        else:
            total += np.square((block - basis.mean) / basis.scale).sum()
    return kept, total


def _loadings(projection: Projection, names: list[str]) -> bytes:
    basis, inputs = projection.basis, projection.inputs
    positions = np.arange(len(basis.mean)) if projection.indices is None else projection.indices
    labels = list(inputs.types) if inputs.kind == "columns" else positions
    columns = {"input": labels, "mean": basis.mean, "scale": basis.scale}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns | dict(zip(names, basis.components, strict=True))), sink)
    return sink.getvalue().to_pybytes()
