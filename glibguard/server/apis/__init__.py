"""The routes that call the guard, each with the body that it reads and the shapes that it writes."""
