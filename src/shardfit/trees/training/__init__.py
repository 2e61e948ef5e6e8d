"""Boosting and forests: their rounds, losses and plans."""
