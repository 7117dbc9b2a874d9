"""Copies, casts and fills on the GPU, for arrays that no other kernel can take as they lie."""
