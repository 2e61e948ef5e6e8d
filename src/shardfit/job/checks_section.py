"""The keys of `checks:`."""

from shardfit.algorithms.interface import AnyAlgorithm
from shardfit.job.data_section import Data
from shardfit.job.sections import Section


class Checks(Section):
    """What the extract must meet, before anything trains on it."""

    def check_job(self, data: Data, chosen: AnyAlgorithm) -> None:
        """Raises ValueError for keys that cannot suit the rest of the job."""
