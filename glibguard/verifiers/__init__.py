"""Checking the pieces of a reply against the passages of its turn."""
