"""Files that users keep: written whole, or appended to so that a kill loses one line at most."""
