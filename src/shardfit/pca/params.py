"""The keys of `model:` for PCA."""

from dataclasses import dataclass
from typing import Literal

from shardfit.errors import InputError
from shardfit.parameters import parameter


@dataclass(kw_only=True, eq=False, repr=False)
class InputParams:
    input_columns: list[str] | None = parameter(
        None, "Columns of numbers, or one column of arrays. By default, all that are not ignored."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class PCAParams(InputParams):
    components: int | float | None = parameter(
        None,
        "How many to keep or, below 1, the share of the variance to explain. By default, all.",
        gt=0,
    )
    scale: bool = parameter(False, "Whether to divide each column by its standard deviation.")
    whiten: bool = parameter(False, "Whether to give each output a variance of 1.")
    uncentred: bool = parameter(
        False, "Whether to project rows without taking off the mean, as Spark does."
    )
    output_column: str | None = parameter(
        None, "One column of arrays for `score` to write, in place of `pc1`, `pc2` and so on."
    )
    solver: Literal["auto", "covariance", "randomised"] = parameter(
        "auto", "`covariance` is exact, in one pass. `auto` takes `randomised` for wide tables."
    )
    passes: int = parameter(
        40, "The most passes of the randomised solver, which stops once it settles.", ge=2, le=1000
    )


def check_params(params: PCAParams, n_rows: int | None, width: int | None) -> None:
    """By what is known of the training rows."""
    wanted = params.components
    if isinstance(wanted, float) and wanted >= 1:
        raise InputError(
            f"components must be a whole number with no decimal point, or a share below 1, "
            f"not {wanted}. Leave it out to keep all."
        )
    if params.output_column == "":
        raise InputError("output_column must be a name, but it is empty.")
    if n_rows is not None and n_rows < 2:
        raise InputError(f"PCA needs two training rows or more, but there is {n_rows} sample.")
    for count, noun in ((width, "input column(s)"), (n_rows, "training rows")):
        if count is not None and wanted is not None and wanted > count:
            raise InputError(f"components is {wanted:,}, which is more than the {count:,} {noun}.")
