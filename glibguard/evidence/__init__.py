"""Checking claims against a turn's passages."""
