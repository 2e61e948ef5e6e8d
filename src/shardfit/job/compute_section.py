"""The keys of `compute:`."""

from typing import TYPE_CHECKING

from pydantic import create_model

from shardfit.job.sections import Section, keys_of
from shardfit.parallel.compute import Compute, Launch

if TYPE_CHECKING:
    ComputeSection = Section
else:
    ComputeSection = create_model(
        "Compute", __base__=Section, **keys_of(Compute), **keys_of(Launch)
    )
