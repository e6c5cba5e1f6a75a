"""Cutting a reply into the pieces that are judged."""
