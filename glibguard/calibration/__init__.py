"""Fitting the risk to one model: its scales, its weights, and a promise."""
