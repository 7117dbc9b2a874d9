"""Train a stabilised sLSTM cell, from xLSTM (Beck and others, 2024), through its own operator.

With gates that depend only on the input, the cell is

    c[t] = exp(f[t]) * c[t - 1] + exp(i[t]) * z[t]
    n[t] = exp(f[t]) * n[t - 1] + exp(i[t])
    h[t] = c[t] / n[t]

The exponentials would overflow, so `c` and `n` are kept divided by `exp(m)`.
"""

import math

import torch

import numba_scan


def stabilised(left, right):
    """A stretch of steps is its total forget gate, its stabiliser `m`, and its `c` and `n`."""
    (f1, m1, c1, n1), (f2, m2, c2, n2) = left, right
    m = max(m1 + f2, m2)
    old, new = math.exp(m1 + f2 - m), math.exp(m2 - m)
    return f1 + f2, m, old * c1 + new * c2, old * n1 + new * n2


def cell(f, i, z):
    _, _, c, n = numba_scan.scan((f, i, z, z.new_ones(())), stabilised, axis=1)
    return c / n


# The task is to recall the last value that was marked.
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
values, marks = torch.randn(16, 60, device=device), torch.rand(16, 60, device=device) < 0.15
marks[:, 0] = True
_, latest = numba_scan.scan(marks, "maximum", return_indices=True)
inputs, wanted = torch.stack([values, marks.float()], -1), values.gather(1, latest)

gates = torch.nn.Linear(2, 3, device=device)
optimiser, losses = torch.optim.Adam(gates.parameters(), lr=0.2), []
for _ in range(200):
    f, i, z = gates(inputs).unbind(-1)
    loss = (cell(torch.nn.functional.logsigmoid(f), i, z) - wanted).square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    losses.append(loss.item())

print(f"the loss fell from {losses[0]:.2f} to {losses[-1]:.4f}")
assert losses[-1] < losses[0] / 100
