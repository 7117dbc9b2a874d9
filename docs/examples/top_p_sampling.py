"""Sampling a batch of tokens, where each request has its own temperature and top-p."""

import numpy as np

from numba_scan import sample

probabilities = np.array([0.05, 0.5, 0.1, 0.35], np.float32)
logits = np.tile(np.log(probabilities), (1000, 3, 1))  # 1,000 steps of three requests
uniform = np.random.default_rng(0).random((1000, 3), np.float32)

tokens, log_probs = sample(logits, uniform, temperature=[1.0, 1.0, 0.0], top_p=[0.8, 1.0, 1.0])

print(tokens[:10].T)
assert set(tokens[:, 0]) == {1, 3}  # the fewest whose probabilities reach 0.8
assert set(tokens[:, 1]) == {0, 1, 2, 3}
assert set(tokens[:, 2]) == {1}  # greedy
assert np.allclose(np.exp(log_probs[:, 0]), probabilities[tokens[:, 0]] / 0.85)
