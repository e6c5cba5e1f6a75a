"""Requests, and running them: the driver, batching and streaming."""
