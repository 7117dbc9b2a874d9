"""Kernels that only move elements, or work on one at a time: copies, `map`, `take`, `scatter`."""
