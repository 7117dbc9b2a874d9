"""What every layer shares: primitives and their plans, layouts, dtypes, the cache and threads."""
