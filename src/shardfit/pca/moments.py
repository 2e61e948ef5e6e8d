"""The count, mean and scatter of some rows. Those of two runs of rows add up with no loss."""

from typing import Any, NamedTuple


class Moments(NamedTuple):
    """Its arrays are float64, of NumPy or of JAX."""

    n_rows: Any
    mean: Any
    scatter: Any  # the sums of products about the mean: a square matrix, or its diagonal alone

    def about(self, centre: Any) -> Any:
        """The scatter about another point."""
        gap = self.mean - centre
        across = gap[:, None] if self.scatter.ndim == 2 else gap
        return self.scatter + self.n_rows * across * gap

    def merged(self, other: "Moments") -> "Moments":
        """At most one of the two may have no rows."""
        n_rows = self.n_rows + other.n_rows
        mean = self.mean + (other.mean - self.mean) * (other.n_rows / n_rows)
        return Moments(n_rows, mean, self.about(mean) + other.about(mean))
