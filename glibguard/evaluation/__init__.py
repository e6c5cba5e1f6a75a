"""Measuring the guard and its baselines on labelled questions, and checking logs in bulk."""
