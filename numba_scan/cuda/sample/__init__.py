"""`sample`: a radix selection by weight. Read `kernel.py`, `weights.py` and `selection.py`."""
