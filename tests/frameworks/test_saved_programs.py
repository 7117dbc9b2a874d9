"""Programs that users saved with `torch.export` keep loading, and keep their results.

`every_function_v1.pt2` is `save` as commit 33cfcff ran it, and must never be written again. A later
format gets a file of its own.
"""

from pathlib import Path

import pytest

import numba_scan as ns
from tests.processes import run_python
from tests.test_table import CASES

torch = pytest.importorskip("torch", reason="PyTorch is not installed")


def other_options(x):
    keys, offsets = (x[:, 0] > 0).long(), torch.tensor([0, 2, 5])
    return (
        ns.scan(x, axis=0, keys=keys, initial=x[:2], method="two_pass"),
        ns.scan(x.long(), "bitwise_xor", include_initial=True, initial=5, dtype=torch.int32),
        ns.linear_recurrence(0.5j, x, reverse=True, offsets=offsets, initial=1.0).imag,
        ns.sort(x[0].int(), offsets=offsets, bits=(1, 4), descending=True),
        ns.argsort(x, None, dtype="int32"),
        ns.topk(x, 3, axis=0, largest=False),
        ns.compress(x[0] > 0, x, 1, size=6, fill_value=float("nan")),
        ns.unique(x.long() % 2, axis=0, equal_nan=False, size=7, fill_value=-1),
        ns.reduce_by_key(keys, x[:, 0], "minimum", size=5),
        ns.lexsort(x.long() % 3),
        ns.searchsorted(x, x, sorter=x.argsort()),
        ns.quantile(x, 0.3, (0, 1), method="nearest", keepdims=True),
    )


def save(path):
    class Everything(torch.nn.Module):
        def forward(self, x):
            results = [case.call(x) for case in CASES.values()], other_options(x)
            leaves = torch.utils._pytree.tree_leaves(results)
            return torch.cat([leaf.double().flatten() for leaf in leaves])

    module, x = Everything(), (torch.arange(30.0) * 7 % 30 - 12).reshape(6, 5)
    module.register_buffer("expected", module(x))
    program = torch.export.export(module, (x,))
    for node in program.graph.nodes:  # these hold the paths of the machine that saves it
        node.meta.pop("stack_trace", None)
    torch.export.save(program, path)


def test_every_function_of_version_1():
    pytest.importorskip("torch", "2.13")  # which saved it, in a format that older ones cannot read
    script = f"""
        import torch, numba_scan.torch

        program = torch.export.load({str(Path(__file__).with_name("every_function_v1.pt2"))!r})
        found, want = program.module()(*program.example_inputs[0]), program.state_dict["expected"]
        torch.testing.assert_close(found, want, rtol=0, atol=0, equal_nan=True)
        print(sum("numba_scan" in name for name in {{str(n.target) for n in program.graph.nodes}}))
    """
    assert run_python(script) == "13\n"
