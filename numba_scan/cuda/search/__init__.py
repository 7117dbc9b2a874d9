"""The kernels that `unique`, `lexsort` and `searchsorted` add to the sort and the scan."""
