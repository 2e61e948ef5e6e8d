"""A card as an ONNX graph, which also gives `points`."""

from onnx import TensorProto

from shardfit.export.onnx_graph import Graph
from shardfit.export.onnx_transforms import transformed_matrix
from shardfit.fields.meta import FieldMeta
from shardfit.fields.transforms import parts_of
from shardfit.scorecard.card import Card, chance_of, with_values


def export(card: Card, fields: FieldMeta) -> bytes:
    graph = Graph(fields)
    by_bin = [
        own.points if own.estimate else [0] * len(parts_of(field)[1])
        for own, field in zip(card.features, fields.features, strict=True)
    ]
    parts = transformed_matrix(graph, with_values(fields, by_bin))
    parts = graph.add("Cast", parts, to=TensorProto.DOUBLE)
    points = graph.term(graph.add("ReduceSum", parts, graph.constant([1]))) + float(
        card.base_points
    )
    chance = chance_of(points, card.scale)
    chances = graph.add("Concat", (1 - chance).value, chance.value, axis=1)
    return graph.finish(chances, extra={"points": points.value})
