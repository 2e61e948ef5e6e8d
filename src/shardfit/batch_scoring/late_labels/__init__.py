"""Judges a stored model, or the scores that it once gave, on labels that came later."""
