"""A minGRU (Feng et al., 2024) that learns running averages from packed sequences.

The sequences lie end to end in one (tokens, features) tensor, with no padding. A minGRU's gates do
not depend on its state, so a whole batch is one linear recurrence.
"""

import torch

from numba_scan import linear_recurrence


class MinGru(torch.nn.Module):
    def __init__(self, features, width):
        super().__init__()
        self.gate = torch.nn.Linear(features, width)
        self.candidate = torch.nn.Linear(features, width)
        self.start = torch.nn.Parameter(torch.zeros(width))
        self.readout = torch.nn.Linear(width, features)

    def forward(self, tokens, offsets):
        z = self.gate(tokens).sigmoid()
        terms = z * self.candidate(tokens)
        states = linear_recurrence(1 - z, terms, axis=0, offsets=offsets, initial=self.start)
        return self.readout(states)

    def by_loop(self, tokens, offsets):
        states = []
        for sequence in tokens.split(offsets.diff().tolist()):
            state = self.start
            for token in sequence:
                z = self.gate(token).sigmoid()
                state = (1 - z) * state + z * self.candidate(token)
                states.append(state)
        return self.readout(torch.stack(states))


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
offsets = torch.tensor([0, 17, 18, 18, 60, 96], device=device)
tokens = torch.randn(96, 4, device=device)
averages = linear_recurrence(0.75, 0.25 * tokens, axis=0, offsets=offsets)

model = MinGru(features=4, width=16).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
losses = []
for _ in range(100):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(tokens, offsets), averages)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}")
assert losses[-1] < losses[0] / 20

# The outputs and the gradients are those of a plain loop.
outputs = model(tokens, offsets), model.by_loop(tokens, offsets)
gradients = [torch.autograd.grad(y.square().mean(), list(model.parameters())) for y in outputs]
torch.testing.assert_close(*outputs)
torch.testing.assert_close(*gradients)
