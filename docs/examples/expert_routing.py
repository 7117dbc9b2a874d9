"""A mixture of experts: each token goes to its two best experts, and the router is trained too."""

import torch

from numba_scan import bincount, cumulative_sum, reduce_by_index, repeat, sort_by_key, topk

CHOICES = 2


def mixture(tokens, router, experts):
    scores, choices = topk(router(tokens), CHOICES)
    weights = scores.softmax(-1).flatten()

    # Sorting by expert gives each one a contiguous batch, with its tokens in their original order.
    owners = repeat(torch.arange(len(tokens), device=tokens.device), CHOICES)
    choices, (owners, weights) = sort_by_key(choices.flatten(), (owners, weights))
    offsets = cumulative_sum(bincount(choices, length=len(experts)), include_initial=True)
    batches = tokens[owners].tensor_split(offsets[1:-1].tolist())

    outputs = torch.cat([expert(batch) for expert, batch in zip(experts, batches, strict=True)])
    return reduce_by_index(owners, weights[:, None] * outputs, length=len(tokens))


def dense_mixture(tokens, router, experts):
    """The same, by running every expert on every token."""
    scores = router(tokens)
    is_chosen = scores >= scores.sort(descending=True).values[:, CHOICES - 1, None]
    weights = scores.masked_fill(~is_chosen, -torch.inf).softmax(-1)
    return sum(weights[:, [i]] * expert(tokens) for i, expert in enumerate(experts))


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
tokens = torch.randn(32, 8, device=device)
router = torch.nn.Linear(8, 4, device=device)
experts = torch.nn.ModuleList(torch.nn.Linear(8, 8, device=device) for _ in range(4))
parameters = [*router.parameters(), *experts.parameters()]

outputs = mixture(tokens, router, experts), dense_mixture(tokens, router, experts)
gradients = [torch.autograd.grad(y.square().mean(), parameters) for y in outputs]

print("gradient of the router's bias:", gradients[0][1])
torch.testing.assert_close(*outputs)
torch.testing.assert_close(*gradients)
assert gradients[0][0].any()
