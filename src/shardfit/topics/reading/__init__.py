"""Reads files as documents: raw text, a table's column, or the formats that number their words."""
