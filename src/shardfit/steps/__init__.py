"""The steps of a run, free of Prefect. Start at `pipeline.py`.

In each cached step, `plan` says what the result depends on, and `run` finds or computes it.
"""
