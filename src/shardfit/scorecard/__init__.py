"""Scorecards: a logistic model on the WOE of coarse bins, scaled to whole points."""
