"""A whole algorithm in one file: it predicts the mean target of one feature's bin."""

import hashlib
import io
from dataclasses import dataclass

import numpy as np

from shardfit.algorithms.interface import Fit
from shardfit.errors import InputError
from shardfit.fields.binning import bins_of
from shardfit.fields.params import BinningParams
from shardfit.parameters import parameter
from shardfit.supervised.algorithm import SupervisedAlgorithm
from shardfit.supervised.inputs import BinnedTable


@dataclass(kw_only=True)
class BinMeansParams(BinningParams):
    feature: int = parameter(0, "The position of the feature.", ge=0)


@dataclass
class Means:
    table: np.ndarray  # (bins, features), and zero but for one feature

    @property
    def digest(self):
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def to_bytes(self):
        np.save(stored := io.BytesIO(), self.table)
        return stored.getvalue()

    def predict(self, fields, columns):
        bins = bins_of(fields, columns)
        return np.take_along_axis(self.table, bins, axis=0).sum(axis=1, keepdims=True)

    def importances(self, n_features):
        return {"spread": self.table.std(axis=0)}


class BinMeans(SupervisedAlgorithm):
    input = BinnedTable()
    title, params, file_name = "A table of means", BinMeansParams, "means.npy"

    def check(self, params, inputs, target):
        if target and target.classes:
            raise InputError("A table of means needs a regression.")

    def fit(self, data, params, context):
        self.check(params, data.fields.inputs, data.fields.target)
        rows, n_bins = data.sets["train"], data.fields.inputs.n_bins.max()
        bins, table = rows.bins[:, params.feature], np.zeros((n_bins, rows.bins.shape[1]))
        counts = np.bincount(bins, minlength=n_bins)
        table[:, params.feature] = np.bincount(bins, rows.target, n_bins) / counts.clip(1)
        return Fit(Means(table))

    def load(self, content):
        return Means(np.load(io.BytesIO(content)))
