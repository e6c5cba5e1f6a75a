"""Checking a draft while it is being written, to stream its claims or to stop it."""
