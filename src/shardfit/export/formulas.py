"""A model's derived features, in the algebra of an export."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shardfit.data.algebra import Algebra, Term
from shardfit.data.deriving import Values, holds
from shardfit.export.raw_values import read_categories, spellings
from shardfit.fields.meta import Field, FieldMeta

# Takes a column of categories, a number for some of its texts, that for others, and for a gap.
LookUp = Callable[[Field, Mapping[str, float], float, float], Term]


def derived_features(
    fields: FieldMeta, algebra: Algebra, number: Callable[[Field], Term], look_up: LookUp
) -> dict[str, Term]:
    raw = _Raw(algebra, fields, {field.name: field for field in fields.raw_fields}, number, look_up)
    return fields.formulas.work_out(fields.derived_names, fields.raw_types, raw)


@dataclass
class _Raw:
    algebra: Algebra
    fields: FieldMeta
    by_name: dict[str, Field]
    number_of: Callable[[Field], Term]
    look_up: LookUp

    def number(self, name: str) -> Term:
        return self.number_of(self.by_name[name])

    def is_among(self, name: str, values: Values) -> Term:
        field = self.by_name[name]
        named = Field(name, "feature", "category", categories=list(map(str, values or ())))
        texts = [*spellings(field, self.fields), *spellings(named, self.fields)]
        found = holds(read_categories(texts, field, self.fields), values)
        table = {text: 1.0 for text, is_found in zip(texts, found, strict=True) if is_found}
        return self.look_up(field, table, 0.0, float(values is None))
