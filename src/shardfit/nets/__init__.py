"""Bagged neural nets: their engine, estimators and exports."""
