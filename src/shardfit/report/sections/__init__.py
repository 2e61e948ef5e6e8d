"""The report's sections. Each turns what the steps stored into blocks, and reads no row."""
