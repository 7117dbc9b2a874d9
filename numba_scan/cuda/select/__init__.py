"""Selection on the GPU: the first k keys of each row, or the keys of given ranks."""
