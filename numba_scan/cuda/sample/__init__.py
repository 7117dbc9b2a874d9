"""`sample`: a radix selection by weight. Read `weights.py`, `tally.py` and then `kernel.py`."""
