"""The radix sort of rows that span many blocks: `kernel`, `tile`, `lookback`, then `histogram`."""
