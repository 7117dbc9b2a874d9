site_name: numba_scan
site_description: Prefix sums and radix sort for NVIDIA GPUs, written in Python
theme: readthedocs

nav:
  - Guide: index.md
  - Using it:
      - Scans: scan.md
      - Your own operator: operators.md
      - Filtering and grouping: groups.md
      - Arrays, streams and settings: runtime.md
      - Moving from NumPy, CuPy and PyTorch: numpy.md
      - PyTorch: pytorch.md
      - JAX: jax.md
      - Larger than the GPU: large.md
      - Scaling out with Dask: scaling.md
      - Inside your own kernels: block.md
      - Troubleshooting: troubleshooting.md
  - Tutorial: tutorial.md
  - API reference: api.md
  - Performance: performance.md
  - How it works:
      - The look-back protocol: protocol.md
      - The sort: sort.md
      - Selection: select.md
      - The CPU back end: cpu.md
  - Contributing: contributing.md

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
