"""The sweep: every public function against NumPy, over mixes of its options.

Each mix of options compiles to a kernel of its own, and any one of them can be wrong while the
others are right. So `tables.py` picks cases in which every two values of any two options meet, and
`stage.py` runs them between guard bytes. The other files list each function's options and its
reference. `make sweep` runs all cases on a GPU.
"""
