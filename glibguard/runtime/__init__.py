"""Running turns: batching, streaming, fallback and tracing."""
