"""The pipeline's steps, free of Prefect. Each module's `plan` says what its result depends on.

A step's cache key covers every module that it imports, so they import the job's schema for
annotations only.
"""
