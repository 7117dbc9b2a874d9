"""Compaction and segmented reduction: the scan's kernels, with other tiles."""
