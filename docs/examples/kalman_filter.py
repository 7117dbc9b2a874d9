"""Learn the noise of a Kalman filter, which runs as one scan.

A hidden `x[t] = F * x[t - 1] + noise` of variance `q` is seen as `y[t] = x[t] + noise` of variance
`r`. The operator is that of Särkkä and García-Fernández, "Temporal Parallelization of Bayesian
Smoothers", 2021.
"""

import torch

import numba_scan

F = 0.95


def filtering(left, right):
    """Given the `x` before a stretch, that after it has mean `a * x + b` and variance `c`.

    `eta` and `j` say what the stretch's observations tell about the earlier `x`.
    """
    (a1, b1, c1, eta1, j1), (a2, b2, c2, eta2, j2) = left, right
    forward, backward = a2 / (1 + c1 * j2), a1 / (1 + c1 * j2)
    return (
        forward * a1,
        forward * (b1 + c1 * eta2) + b2,
        forward * c1 * a2 + c2,
        backward * (eta2 - j2 * b1) + eta1,
        backward * j2 * a1 + j1,
    )


def surprise(y, q, r):
    """The negative log-likelihood of each observation, for a filter that starts at exactly 0."""
    gain = q / (q + r)
    steps = (1 - gain) * F, gain * y, (1 - gain) * q, F * y / (q + r), F * F / (q + r)
    start = 0.0, 0.0, 0.0, 0.0, 0.0
    _, mean, variance, _, _ = numba_scan.scan(steps, filtering, exclusive=True, initial=start)
    spread = F * F * variance + q + r
    return (spread.log() + (y - F * mean).square() / spread) / 2


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
noise = torch.randn(2, 8, 2000, device=device)
y = numba_scan.linear_recurrence(F, 0.3 * noise[0]) + 0.7 * noise[1]

deviations = torch.zeros(2, device=device, requires_grad=True)  # their logarithms
optimiser = torch.optim.Adam([deviations], lr=0.05)
for _ in range(150):
    optimiser.zero_grad()
    surprise(y, *(2 * deviations).exp()).mean().backward()
    optimiser.step()

process, measurement = deviations.exp().tolist()
print(f"the noise was 0.3 and 0.7, and is learnt as {process:.2f} and {measurement:.2f}")
assert abs(process - 0.3) < 0.03
assert abs(measurement - 0.7) < 0.03
