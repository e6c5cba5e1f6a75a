"""Back ends make tokens and traces. Everything else in the guard is the same for all of them."""
