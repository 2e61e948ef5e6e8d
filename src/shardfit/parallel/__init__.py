"""Devices, collectives and child processes. Nothing here knows about any algorithm."""
