"""`NARXModel` and its interfaces: metadata, serialization, formatting and online stepping."""
