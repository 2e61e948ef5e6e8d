"""Scores an ONNX file with onnxruntime, a stage at a time.

onnxruntime takes many times a file's size to load it. So the graph is cut before each of its tree
ensembles but the first. A stage has the file's own bytes for the nodes before the first ensemble
and for its own, and hands its last node's output to the next. Any other file is loaded whole.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, checker, helper

from shardfit.export.protobuf import field_header, split_fields
from shardfit.parallel.compute import usable_cores

Feed = dict[str, NDArray[Any]]

_GRAPH, _NODE = ModelProto.GRAPH_FIELD_NUMBER, GraphProto.NODE_FIELD_NUMBER


def open_session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()  # by default, the whole machine's
    options.log_severity_level = 3  # errors only, as a stage may leave a constant unused
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _checked_session(model: bytes) -> Any:
    checker.check_model(model)
    return open_session(model)


class OnnxReader:
    def __init__(self, exported: bytes) -> None:
        self._exported, self._frame = exported, ModelProto()  # all but the nodes
        self._nodes: list[memoryview] = []
        self._outputs: list[str] = []  # each node's first
        self._cuts: list[int] = []  # the ensembles' places among the nodes
        for number, whole, content in split_fields(memoryview(exported)):
            if number == _GRAPH:
                self._read_graph(content)
            else:
                self._frame.MergeFromString(bytes(whole))
        self._whole = None if self._cuts[1:] else _checked_session(exported)

    @property
    def float_inputs(self) -> set[str]:
        inputs = self._frame.graph.input
        return {x.name for x in inputs if x.type.tensor_type.elem_type == TensorProto.FLOAT}

    def score(self, feeds: Callable[[], Iterable[Feed]]) -> NDArray[Any]:
        """The graph's first output. Each stage calls `feeds` for the rows, in chunks."""
        handed: Iterable[Feed] = repeat({})
        for stage in range(max(len(self._cuts), 1)):
            name, results = self._run(stage, zip(feeds(), handed, strict=False))
            handed = [{name: result} for result in results]
        return np.concatenate(results)

    def _run(self, stage: int, chunks: Iterable[tuple[Feed, Feed]]) -> tuple[str, list[Any]]:
        session = self._whole or _checked_session(self._stage(stage))
        name = session.get_outputs()[0].name
        return name, [session.run([name], feed | handed)[0] for feed, handed in chunks]

    def _read_graph(self, graph: memoryview) -> None:
        for number, whole, content in split_fields(graph):
            if number != _NODE:
                self._frame.graph.MergeFromString(bytes(whole))
                continue
            parts = split_fields(content)
            brief = b"".join(x for key, x, _ in parts if key != NodeProto.ATTRIBUTE_FIELD_NUMBER)
            node = NodeProto.FromString(brief)
            if node.op_type == "TreeEnsembleRegressor":
                self._cuts.append(len(self._nodes))
            self._nodes.append(whole)
            self._outputs.append(node.output[0])

    def _stage(self, stage: int) -> bytes:
        def output_before(cut: int) -> Any:
            name = self._outputs[cut - 1]
            return helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows", None])

        start, end = [*self._cuts, len(self._nodes)][stage : stage + 2]
        frame = ModelProto()
        frame.CopyFrom(self._frame)
        if stage:
            frame.graph.input.append(output_before(start))
        if end < len(self._nodes):
            frame.graph.ClearField("output")
            frame.graph.output.append(output_before(end))
        graph = [*self._nodes[: self._cuts[0]], *self._nodes[start:end]]
        graph.append(memoryview(frame.graph.SerializeToString()))
        frame.ClearField("graph")
        header = field_header(_GRAPH, sum(map(len, graph)))
        return b"".join([frame.SerializeToString(), header, *graph])
