"""All that a job asks of its field meta, and whether that suits a table."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, get_args

from shardfit.data.columns import ColumnType
from shardfit.data.identity import is_wide, numeric_codes
from shardfit.data.settings import Role
from shardfit.data.target import Target
from shardfit.errors import InputError, listing, suggestion
from shardfit.fields.params import ColumnParams, FieldsParams, SelectParams

_BINARY_METHODS = "equal_positives", "equal_negatives", "monotone"


@dataclass(frozen=True)
class Edits:
    """The decisions in a field meta that a user passed back in, each by column."""

    source: str = ""
    types: dict[str, ColumnType] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # of those that are dropped
    params: dict[str, dict[str, Any]] = field(default_factory=dict)  # keys of ColumnParams
    fine_bins: dict[str, dict[str, list[Any]]] = field(default_factory=dict)  # keys of Field

    @property
    def types_to_read(self) -> dict[str, ColumnType | None]:
        """For the reader, with None for an ignored column. A vector is the format's own doing."""
        typed = {name: to for name, to in self.types.items() if to != "vector"}
        return typed | {name: None for name, role in self.roles.items() if role == "ignored"}

    def bins_alone(self) -> "Edits":
        """Without the roles, WOE and transforms. A role such as the target's is still checked."""
        params = {
            name: {key: own[key] for key in own.keys() & {"edges", "groups", "special"}}
            for name, own in self.params.items()
        }
        roles = {name: role for name, role in self.roles.items() if role in get_args(Role)}
        return replace(self, roles=roles, reasons={}, params=params)


@dataclass(frozen=True)
class FieldRules:
    """A column's own keys come first, then the edited field meta, then the keys for all columns."""

    params: FieldsParams = field(default_factory=FieldsParams)
    select: SelectParams = field(default_factory=SelectParams)
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)  # keys of ColumnParams
    edits: Edits = field(default_factory=Edits)
    monotone: Collection[str] = ()  # the columns that the model may only rise, or fall, with
    trends: Mapping[str, int] = field(default_factory=dict)  # that a column's bins must follow
    keeps_flags: bool = False  # see ColumnParams
    stated: Sequence[str] = ()  # the keys of `params` that the job itself sets to their defaults

    def with_defaults(self, defaults: Mapping[str, Any]) -> "FieldRules":
        """With an algorithm's own values for the keys that the job leaves alone."""
        is_left = {x: getattr(self.params, x) == getattr(FieldsParams, x) for x in defaults}
        own = {x: defaults[x] for x in defaults if is_left[x] and x not in self.stated}
        return replace(self, params=replace(self.params, **own))

    def params_of(self, name: str) -> ColumnParams:
        common = {spec.name: getattr(self.params, spec.name) for spec in fields(FieldsParams)}
        edited, own = self.edits.params.get(name, {}), self.columns.get(name, {})
        if name in self.trends:
            common |= {"binning": "monotone", "trend": self.trends[name]}
        if own.keys() & {"binning", "bins"}:  # which ask for new bins
            edited = {key: edited[key] for key in edited.keys() - {"edges", "groups", "woe"}}
        if "transform" in own:
            own = own | {"category_transform": own["transform"]}
        return ColumnParams(**common | edited | own, keeps_flags=self.keeps_flags)

    @property
    def settings(self) -> dict[str, Any]:
        """By job key, for the cache."""
        edits = asdict(self.edits) | {"source": None}
        return (
            {f"fields.{key}": value for key, value in asdict(self.params).items()}
            | {f"select.{key}": value for key, value in asdict(self.select).items()}
            | {"fields.columns": self.columns, "the content of fields.meta": edits}
            | {"a monotone column with special codes": self.monotone_with_codes}
            | {"the defaults that fields spells out": list(self.stated)}
        )

    @property
    def monotone_with_codes(self) -> list[str]:
        return sorted(name for name in self.monotone if self.params_of(name).special)

    @property
    def wide_codes(self) -> list[float]:
        """The special codes, of any column, that float32 would round."""
        keys = [vars(self.params), *self.columns.values(), *self.edits.params.values()]
        codes = numeric_codes(code for own in keys for code in own.get("special") or [])
        return sorted({float(code) for code in codes if is_wide(code)})

    def cautions(self) -> list[str]:
        rules = "max_missing", "min_iv", "min_ks", "max_psi", "max_correlation", "top"
        keys = [f"select.{key}" for key in rules if getattr(self.select, key) is not None]
        n_kept = [*self.edits.roles.values()].count("feature")
        if not keys or not n_kept:
            return []
        return [
            f"fields.meta gives {n_kept:,} columns the role feature, so {', '.join(keys)} cannot "
            "drop them. To freeze only the bins, and let select decide, set fields.bins_only: true."
        ]

    def check(self, types: Mapping[str, ColumnType], target: Target | None) -> None:
        """`types` has the features. Without `target`, skips what depends on the task."""
        if "vector" in types.values():
            self._refuse_all()
            return
        keep, drop = self.select.keep or [], self.select.drop or []
        edited = [name for name, role in self.edits.roles.items() if role == "feature"]
        named = {"fields.columns": self.columns, "select.keep": keep, "select.drop": drop}
        for key, names in (named | {self.edits.source: edited}).items():
            if unknown := [name for name in names if name not in types]:
                hint = suggestion(unknown[0], types)
                raise InputError(f"{key} names {listing(unknown)}, which is no feature.{hint}")
        if both := [name for name in keep if name in drop]:
            raise InputError(f"select.keep and select.drop both list {listing(both)}.")
        for name, column_type in types.items():
            self._check_role(name)
            self._check_type(name, column_type)
            if target and target.task != "binary":
                self._check_task(name, column_type, target)
        for key in ("min_iv", "min_ks"):
            if target and target.task != "binary" and getattr(self.select, key) is not None:
                raise InputError(f"select.{key} needs a binary task, but this is {target.task}.")

    def _refuse_all(self) -> None:
        usual = FieldRules(stated=self.stated).settings
        if changed := [key for key, value in self.settings.items() if value != usual[key]]:
            raise InputError(f"{changed[0]} does not apply to sparse data. Leave it out.")

    def _check_role(self, name: str) -> None:
        """Or an earlier job's target or weight would be learned from."""
        if (role := self.edits.roles.get(name)) in get_args(Role):
            raise InputError(
                f"{self.edits.source} gives {name!r} the role {role}, but the job does not. "
                f"Name it in data.{role} or data.ignore, or make its role feature."
            )

    def _check_type(self, name: str, column_type: ColumnType) -> None:
        own = self.columns.get(name, {})
        is_category = column_type == "category"
        for source, keys in (
            (f"fields.columns.{name}", own),
            (self.edits.source, self.edits.params.get(name, {})),
        ):
            if (wrong := "edges" if is_category else "groups") in keys:
                raise InputError(f"{source} sets {wrong}, but {name!r} is a {column_type}.")
        if column_type == "boolean" and own.keys() & {"edges", "special"}:
            raise InputError(f"fields.columns.{name}: a boolean has no edges or special values.")
        words = [value for value in own.get("special", []) if not numeric_codes([value])]
        if words and not is_category:
            raise InputError(
                f"fields.columns.{name}.special lists {listing(words)}, but the column is a "
                f"{column_type}. For a word that means missing, use data.missing."
            )
        if is_category and self.params_of(name).kind_for(True) == "none":
            raise InputError(f"The transform of {name!r} cannot be none, as it holds categories.")

    def _check_task(self, name: str, column_type: ColumnType, target: Target) -> None:
        params = self.params_of(name)
        kind = params.kind_for(column_type == "category")
        takes_rates = kind == "rate" or (kind == "zscore" and column_type == "category")
        if params.binning in _BINARY_METHODS:
            asked = f"the binning {params.binning}"
        elif "woe" in kind or (takes_rates and target.task == "multiclass"):
            asked = f"the transform {kind}"
        elif params.woe:
            asked = "a WOE"
        else:
            return
        raise InputError(
            f"fields: {name!r} has {asked}, which needs a binary task, but this is {target.task}."
        )
