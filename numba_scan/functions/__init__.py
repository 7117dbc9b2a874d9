"""The public functions. Each file has signatures, and the primitive that they call."""
