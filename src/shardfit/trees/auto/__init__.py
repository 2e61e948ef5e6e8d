"""`algorithm: auto`: several settings of boosted trees, fitted on folds and blended."""
