"""The derivative and batching rules of the primitives, in the terms of `core.rules`."""
