"""`sample`: a radix selection by weight.

Read `kernel.py` for the outline, and then `weights.py`, `tally.py`, `goals.py` and `selection.py`.
`shortlist.py` and `records.py` only make long rows faster.
"""
