"""The GPU's sorts. docs/sort.md describes them, and this is the order in which to read the code:

1. `onesweep/`: the radix sort of long rows, starting from its `kernel.py`.
2. `short/`: rows and segments that one thread, warp or block can hold.
3. `hybrid/`: a few passes of the first, and then the second.
4. `plan.py`, which chooses among those and the sort in `counting.py`.
"""
