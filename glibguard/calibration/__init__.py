"""Fitting the risk to one model, the promise, and the file that holds both."""
