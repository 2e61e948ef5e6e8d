"""Trees in other formats."""
