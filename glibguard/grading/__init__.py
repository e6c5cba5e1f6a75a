"""Labelled examples, and marking a reply against their gold answers."""
