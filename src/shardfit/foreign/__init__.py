"""Shifu's and Angel's jobs and model files. It is imported only when one of them turns up."""
