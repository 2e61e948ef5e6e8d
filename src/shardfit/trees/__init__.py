"""Decision trees: the grower, boosting, and the trained forest."""
