"""Decides whether a new model may be published. Read `verdict.py` first."""
