"""A voxel grid: the cells that a point cloud occupies, and the centroid of the points in each."""

import numpy as np

from numba_scan import reduce_by_index, unique

points = np.random.default_rng(0).normal(size=(1000, 3))
cells = np.floor(points / 0.5).astype(np.int32)

voxels, voxel_of_point, counts = unique(cells, axis=0, return_inverse=True, return_counts=True)
centroids = reduce_by_index(voxel_of_point, points, length=len(voxels)) / counts[:, None]

print(len(points), "points in", len(voxels), "voxels")
assert np.array_equal(voxels, np.unique(cells, axis=0))
assert np.allclose(centroids, [points[(cells == voxel).all(1)].mean(0) for voxel in voxels])
