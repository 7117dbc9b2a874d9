"""`searchsorted`: by binary search, or for many queries through a tree."""
