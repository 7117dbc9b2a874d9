site_name: numba_scan
site_description: Prefix sums and radix sort for NVIDIA GPUs, written in Python
theme: readthedocs

nav:
  - Guide: index.md
  - Coming from another library: numpy.md
  - What it does:
      - Scans: scan.md
      - Your own operator: operators.md
      - Sorts: sort.md
      - Top-k, medians and quantiles: select.md
      - Sampling: sampling.md
      - Groups and search: groups.md
  - Where it runs:
      - Arrays, streams and settings: runtime.md
      - PyTorch: pytorch.md
      - JAX: jax.md
      - On the CPU: cpu.md
      - Larger than the GPU: large.md
      - Scaling out with Dask: scaling.md
      - Inside your own kernels: block.md
  - Troubleshooting: troubleshooting.md
  - Tutorial: tutorial.md
  - API reference: api.md
  - Performance: performance.md
  - How it works:
      - The look-back protocol: protocol.md
      - Grouping and selection: algorithms.md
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
            heading_level: 3
            show_source: false
            show_root_heading: true
            show_root_full_path: false
