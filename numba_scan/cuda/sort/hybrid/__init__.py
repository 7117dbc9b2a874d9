"""Radix passes over only the top digits, after which a block finishes each bucket."""
