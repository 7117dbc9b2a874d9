"""Scans on the GPU. Start with `kernel.py` for the algorithm, and `plan.py` for the host's part."""
