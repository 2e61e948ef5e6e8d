"""Grows one tree, on any number of workers."""
