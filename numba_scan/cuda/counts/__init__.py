"""Counting keys, and its inverse: repeating each key as often as its count says."""
