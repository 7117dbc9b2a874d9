"""Sorts of rows and segments that fit one thread, one warp or one block."""
