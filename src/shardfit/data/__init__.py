"""Reads raw tables, and turns them into typed shards."""
