"""The primitives' algorithms for Dask arrays. They build task graphs, and Dask does the rest."""
