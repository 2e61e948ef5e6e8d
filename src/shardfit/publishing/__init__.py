"""The gate, and a job's versions."""
