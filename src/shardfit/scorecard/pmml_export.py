"""A card as PMML: a Scorecard with reason codes, and then the score that its points stand for."""

from shardfit.export.pmml_document import Document
from shardfit.export.pmml_elements import (
    apply,
    element,
    mining_schema,
    output_field,
    ref,
    sigmoid,
    xml_text,
)
from shardfit.export.pmml_transforms import transformed_fields
from shardfit.fields.meta import FieldMeta
from shardfit.fields.transforms import parts_of
from shardfit.scorecard.card import Card, Feature, offset_and_factor, with_values

_WHOLE, _TEXT = {"dataType": "integer"}, {"optype": "categorical", "dataType": "string"}


def export(card: Card, fields: FieldMeta) -> bytes:
    document = Document(fields)
    numbers = [range(len(parts_of(field)[1])) for field in fields.features]
    bins = transformed_fields(document, with_values(fields, numbers))
    total = document.free_name("card(points)")
    reasons = [document.free_name(f"card(reason_{n + 1})") for n in range(card.n_reasons)]
    inner = [
        output_field(name, "reasonCode", rank=rank, isFinalResult="false", **_TEXT)
        for rank, name in enumerate(reasons, 1)
    ]
    characteristics = [_characteristic(own, bins[at]) for at, own in card.used.items()]
    # Even a card with no feature must have a characteristic, and a field.
    constant = element("Characteristic", element("Attribute", "<True/>", partialScore=0))
    scorecard = element(
        "Scorecard",
        mining_schema(bins[at] for at in card.used or [0]),
        element("Output", output_field(total, "predictedValue", isFinalResult="false"), *inner),
        element("Characteristics", *characteristics or [constant]),
        functionName="regression",
        initialScore=card.base_points,
        useReasonCodes=str(bool(reasons)).lower(),
        reasonCodeAlgorithm="pointsBelow",
        baselineMethod="max",
    )
    document.add_model(scorecard, [total, *reasons])

    outputs = [output_field(document.free_name("points"), "transformedValue", ref(total), **_WHOLE)]
    outputs += [
        output_field(document.free_name(f"reason_{rank}"), "transformedValue", ref(name), **_TEXT)
        for rank, name in enumerate(reasons, 1)
    ]
    offset, factor = offset_and_factor(card.scale)
    return document.finish([sigmoid(apply("/", apply("-", offset, ref(total)), factor))], outputs)


def _characteristic(feature: Feature, bin_field: str) -> str:
    """Its baseline is just below its best points, or a bin that loses none would be a reason."""
    attributes = (
        element(
            "Attribute",
            element("SimplePredicate", field=bin_field, operator="equal", value=number),
            partialScore=points,
        )
        for number, points in enumerate(feature.points.tolist())
    )
    name, baseline = xml_text(feature.name), feature.best - 0.5
    return element(
        "Characteristic", *attributes, name=name, reasonCode=name, baselineScore=baseline
    )
