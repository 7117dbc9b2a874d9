"""Sorts by several keys: a few are packed into words, and many are compared as whole rows."""
