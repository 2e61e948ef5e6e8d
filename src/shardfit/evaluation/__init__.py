"""Metrics, curves and drift."""
