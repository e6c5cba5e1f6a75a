"""From risks to a verdict: what is served, marked or withheld."""
