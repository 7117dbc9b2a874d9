"""What `python -m numba_scan` runs."""
