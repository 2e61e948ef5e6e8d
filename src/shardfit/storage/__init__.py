"""Folders with checksums, on a disk or S3, and the cache that is kept in them."""
