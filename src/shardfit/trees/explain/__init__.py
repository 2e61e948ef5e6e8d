"""Each feature's contribution to a score."""
