"""Loading and running the small models that the guard brings with it."""
