"""Every function, on every library and in every mode, against a plain NumPy oracle.

A new function needs one row in `CASES`. Inputs are small whole numbers, so sums are exact.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import numba_scan as ns
from tests.groups.reference import fitted, run_offsets
from tests.sample.reference import draw
from tests.scan.reference import expected
from tests.scan.test_matrix_recurrence import loop as matrix_loop
from tests.sort.ragged import first_keys

SHAPE = 6, 5
OFFSETS = [0, 2, 2, 6]
LENGTHS, INDICES = [5, 0, 1, 2, 4, 2], [2, 0, -1, 2, 2, 0]


class Case(NamedTuple):
    call: Callable  # on one array of any library
    oracle: Callable  # on a NumPy array
    has_gradient: bool = True
    on_dask: bool = True


def recurrence(a, b):
    h = b.copy()
    for step in range(1, len(h)):
        h[step] += np.broadcast_to(a, b.shape)[step] * h[step - 1]
    return h


def by_segment(function, x):
    return np.concatenate([function(part) for part in np.split(x, OFFSETS[1:-1])])


def order(x, axis=-1):
    return np.argsort(x, axis, kind="stable")


def sorted_with(x, values):
    return np.sort(x, 0), np.take_along_axis(values, order(x, 0), 0)


def drawn(row, uniform, **options):
    order, rank, _ = draw(row, uniform, **options)
    return order[rank]


def with_nans(x):
    """In any library. A negative number has no square root, and comparing drops the derivative."""
    return x + 0 * (-1.0 * (x > 9.5)) ** 0.5


def first_two_runs(keys, x):
    starts = run_offsets(keys)[:-1]
    return keys[starts[:2]], np.add.reduceat(x, starts)[:2], np.array(len(starts))


CASES = {
    "scan": Case(ns.scan, expected),
    "scan, reverse and exclusive": Case(
        lambda x: ns.scan(x, axis=0, reverse=True, exclusive=True, initial=2.0),
        lambda x: expected(x, axis=0, reverse=True, exclusive=True, initial=2),
    ),
    "scan, initial for each row": Case(
        lambda x: ns.scan(x, initial=x[:, 0]), lambda x: expected(x, initial=x[:, 0])
    ),
    "scan, offsets": Case(
        lambda x: ns.scan(x, axis=0, offsets=OFFSETS),
        lambda x: by_segment(lambda part: part.cumsum(0), x),
        on_dask=False,
    ),
    "scan, maximum": Case(lambda x: ns.scan(x, np.maximum), lambda x: expected(x, np.maximum)),
    "scan, with indices": Case(
        lambda x: ns.scan(x, "minimum", return_indices=True),
        lambda x: (
            expected(x, np.minimum),
            np.stack([x[:, : n + 1].argmin(1) for n in range(x.shape[1])], 1),
        ),
    ),
    "reduce, with indices": Case(
        lambda x: ns.reduce(x, "maximum", axis=0, return_indices=True),
        lambda x: (x.max(0), x.argmax(0)),
        on_dask=False,
    ),
    "reduce, logaddexp by offsets": Case(
        lambda x: ns.reduce(x / 8, "logaddexp", axis=0, offsets=[0, 2, 6]),
        lambda x: np.logaddexp.reduceat(x / 8, [0, 2]),
        on_dask=False,
    ),
    "cumsum": Case(ns.cumsum, np.cumsum),
    "cumprod": Case(lambda x: ns.cumprod(x, 1), lambda x: x.cumprod(1)),
    "nancumsum": Case(lambda x: ns.nancumsum(x, 0), lambda x: x.cumsum(0)),
    "nancumprod": Case(lambda x: ns.nancumprod(x, 1), lambda x: x.cumprod(1)),
    "cumulative_sum": Case(
        lambda x: ns.cumulative_sum(x, axis=1, include_initial=True),
        lambda x: np.cumulative_sum(x, axis=1, include_initial=True),
    ),
    "cumulative_prod": Case(lambda x: ns.cumulative_prod(x, axis=1), lambda x: x.cumprod(1)),
    "linear_recurrence": Case(
        lambda x: ns.linear_recurrence(x / 16, x, axis=0), lambda x: recurrence(x / 16, x)
    ),
    "linear_recurrence, scalar": Case(
        lambda x: ns.linear_recurrence(0.5, x, axis=0), lambda x: recurrence(0.5, x)
    ),
    "matrix_recurrence": Case(
        lambda x: ns.matrix_recurrence(x[:2, :2] / 16, x[:, 3:]),
        lambda x: matrix_loop(x[:2, :2] / 16, x[:, 3:]),
        on_dask=False,
    ),
    "sort": Case(ns.sort, np.sort),
    "sort, flattened": Case(
        lambda x: ns.sort(x, None, descending=True), lambda x: -np.sort(-x, None)
    ),
    "sort, with indices": Case(
        lambda x: ns.sort(x, return_indices=True), lambda x: (np.sort(x), order(x))
    ),
    "argsort": Case(lambda x: ns.argsort(x, 0), lambda x: order(x, 0), has_gradient=False),
    "sort_by_key": Case(
        lambda x: ns.sort_by_key(x, x * x, axis=0), lambda x: sorted_with(x, x * x)
    ),
    "topk": Case(lambda x: ns.topk(x, 2), lambda x: (-np.sort(-x)[:, :2], order(-x)[:, :2])),
    "compress": Case(
        lambda x: ns.compress(x[:, 0] > 0, x, 0, size=5, fill_value=2),
        lambda x: (fitted(x[x[:, 0] > 0], 5, 2), np.array((x[:, 0] > 0).sum())),
        on_dask=False,
    ),
    "compress, flattened and cut": Case(
        lambda x: ns.compress(x[0] != 0.5, x, size=3),
        lambda x: (x[0, :3], np.array(5)),
        on_dask=False,
    ),
    "flatnonzero": Case(
        lambda x: ns.flatnonzero(x > 0.5, size=20),
        lambda x: (fitted(np.flatnonzero(x > 0.5), 20), np.array(17)),
        has_gradient=False,
        on_dask=False,
    ),
    "run_length_encode": Case(
        lambda x: ns.run_length_encode(x[1], size=6),
        lambda x: (fitted(x[1], 6), np.array([1, 1, 1, 1, 1, 0]), np.array(5)),
        on_dask=False,
    ),
    "reduce_by_key": Case(
        lambda x: ns.reduce_by_key(x[:, 1] > 0.5, x, size=2),
        lambda x: first_two_runs(x[:, 1] > 0.5, x),
        on_dask=False,
    ),
    "reduce": Case(ns.reduce, lambda x: x.sum(-1), on_dask=False),
    "reduce, offsets and initial": Case(
        lambda x: ns.reduce(x, axis=0, offsets=OFFSETS, initial=x[:3]),
        lambda x: x[:3] + by_segment(lambda part: part.sum(0, keepdims=True), x),
        on_dask=False,
    ),
    "unique": Case(
        lambda x: ns.unique(x > 0.5, True, True, True, size=2),
        lambda x: (*np.unique(x > 0.5, True, True, True), np.array(2)),
        has_gradient=False,
        on_dask=False,  # which takes no size
    ),
    "lexsort": Case(
        lambda x: ns.lexsort((x, x > 0), 0, descending=(True, False)),
        lambda x: np.lexsort((-x, x > 0), 0),
        has_gradient=False,
    ),
    "searchsorted": Case(
        lambda x: ns.searchsorted(ns.sort(x[0]), x, "right"),
        lambda x: np.searchsorted(np.sort(x[0]), x, "right"),
        has_gradient=False,
        on_dask=False,
    ),
    "searchsorted, a number": Case(
        lambda x: ns.searchsorted(ns.sort(x[0]), 0.25) + 0 * (x[0] > 0),
        lambda x: np.full(5, np.searchsorted(np.sort(x[0]), 0.25)),
        has_gradient=False,
        on_dask=False,
    ),
    "topk, offsets": Case(
        lambda x: ns.topk(x, 3, axis=0, offsets=OFFSETS),
        lambda x: tuple(
            each.reshape(5, 3, 3).transpose(1, 2, 0)
            for each in first_keys([p for row in x.T for p in np.split(row, OFFSETS[1:-1])], 3)
        ),
        on_dask=False,
    ),
    "topk, lengths": Case(
        lambda x: ns.topk(x, 2, lengths=LENGTHS),
        lambda x: first_keys([row[:count] for row, count in zip(x, LENGTHS, strict=True)], 2),
    ),
    "sample": Case(
        lambda x: ns.sample(x / 8, 0.6, top_k=3, top_p=abs(x[:, 0]) / 64 + 0.7).indices,
        lambda x: np.array(
            [drawn(row / 8, 0.6, top_k=3, top_p=abs(row[0]) / 64 + 0.7) for row in x]
        ),
        has_gradient=False,
    ),
    "reduce_by_index": Case(
        lambda x: ns.reduce_by_index(INDICES, x, length=3, initial=x[0]),
        lambda x: x[0] + np.stack([x[np.equal(INDICES, n)].sum(0) for n in range(3)]),
        on_dask=False,
    ),
    "reduce_by_index, maximum": Case(
        lambda x: ns.reduce_by_index(INDICES, x[:, 1], "maximum", length=3, initial=-2.5),
        lambda x: np.array([x[np.equal(INDICES, n), 1].max(initial=-2.5) for n in range(3)]),
        on_dask=False,
    ),
    "bincount": Case(
        lambda x: ns.bincount(x[0] > 0.5, length=3),
        lambda x: np.bincount(x[0] > 0.5, minlength=3),
        has_gradient=False,
        on_dask=False,
    ),
    "bincount, weights": Case(
        lambda x: ns.bincount(LENGTHS, x[:, 0], length=4),
        lambda x: np.bincount(LENGTHS, x[:, 0])[:4],
        on_dask=False,
    ),
    "repeat": Case(
        lambda x: ns.repeat(x, LENGTHS, 0, size=17, fill_value=2),
        lambda x: (fitted(np.repeat(x, LENGTHS, 0), 17, 2), np.array(sum(LENGTHS))),
        on_dask=False,
    ),
    "repeat, one count": Case(lambda x: ns.repeat(x, 2), lambda x: np.repeat(x, 2), on_dask=False),
    "nanmedian": Case(
        lambda x: ns.nanmedian(with_nans(x), 1), lambda x: np.nanmedian(with_nans(x), 1)
    ),
    "nanquantile": Case(
        lambda x: ns.nanquantile(with_nans(x), [0.25, 0.625], 0),
        lambda x: np.nanquantile(with_nans(x), np.array([0.25, 0.625], x.dtype), 0),
    ),
    "quantile, offsets": Case(
        lambda x: ns.quantile(x, [0.25, 0.625], 0, offsets=[0, 2, 6]),
        lambda x: np.stack([np.quantile(part, [0.25, 0.625], 0) for part in (x[:2], x[2:])], 1),
        on_dask=False,
    ),
    "median": Case(lambda x: ns.median(x, 0), lambda x: np.median(x, 0)),
    "quantile": Case(
        lambda x: ns.quantile(x, [0.25, 0.625], 1),
        lambda x: np.quantile(x, np.array([0.25, 0.625], x.dtype), 1),
    ),
}
pytestmark = [
    pytest.mark.parametrize("case", CASES.values(), ids=CASES),
    pytest.mark.filterwarnings("ignore:invalid value encountered in (sqrt|power)"),
]
ON_GPU = pytest.param("cuda", marks=pytest.mark.cuda)


@pytest.fixture
def x():
    """No two are equal, so every function is smooth here."""
    return (np.random.default_rng(0).permutation(30).reshape(SHAPE) - 12).astype("f4")


def parts(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


def check(results, case, x, kind, to_numpy=np.asarray):
    for got, want in zip(parts(results), parts(case.oracle(x)), strict=True):
        assert isinstance(got, kind)
        assert (tuple(got.shape), to_numpy(got).dtype.kind) == (want.shape, want.dtype.kind)
        np.testing.assert_allclose(to_numpy(got), want, rtol=1e-5)


def loss(results):
    """A scalar that depends on every result in a way of its own."""
    floats = [part for part in parts(results) if "float" in str(part.dtype)]
    return sum((number + 1) * (part * (part + 3)).sum() for number, part in enumerate(floats))


def check_gradient(gradient, case, x):
    wide, want = x.astype("f8"), np.zeros(SHAPE)
    for index in np.ndindex(SHAPE):
        step = np.zeros(SHAPE)
        step[index] = 1e-3
        want[index] = (loss(case.oracle(wide + step)) - loss(case.oracle(wide - step))) / 2e-3
    np.testing.assert_allclose(gradient, want, rtol=1e-4, atol=1e-6 * abs(want).max())


@pytest.mark.parametrize(
    "view",
    [np.copy, np.asfortranarray, lambda x: x.repeat(2, 1)[:, ::2], lambda x: x.astype(">f4")],
    ids=["dense", "transposed", "strided", "byte-swapped"],
)
def test_numpy(case, x, view):
    check(case.call(view(x)), case, x, np.ndarray)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_our_own_kernels(case, x, device, interpreter, monkeypatch):
    """Naming a device leaves nothing to NumPy. The interpreter stands in for the GPU."""
    for name in set(ns.__all__) - {"__version__"}:
        monkeypatch.setattr(ns, name, partial(getattr(ns, name), device=device))
    function = getattr(ns, case.call.__name__, case.call)
    check(function(x), case, x, np.ndarray)
    assert bool(interpreter.launches) == (device == "cuda")


@pytest.mark.cuda
def test_cupy(case, x):
    import cupy

    check(case.call(cupy.asarray(x)), case, x, cupy.ndarray, cupy.asnumpy)


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize(
    "mode", ["eager", "gradient", "vmap", pytest.param("compiled", marks=pytest.mark.slow)]
)
def test_pytorch(case, x, device, mode):
    torch = pytest.importorskip("torch")
    tensor, call = torch.tensor(x, device=device, requires_grad=mode == "gradient"), case.call
    if mode == "compiled":
        torch.compiler.reset()
        call = torch.compile(call, fullgraph=True, backend="aot_eager")
    if mode == "vmap":
        results = tuple(each[1] for each in parts(torch.vmap(call)(torch.stack([-tensor, tensor]))))
    else:
        results = call(tensor)
    check(results, case, x, torch.Tensor, lambda part: part.detach().cpu().numpy())
    assert all(part.device == tensor.device for part in parts(results))
    if mode == "gradient" and case.has_gradient:
        loss(results).backward()
        check_gradient(tensor.grad.cpu().numpy(), case, x)


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize(
    "mode",
    ["compiled", *(pytest.param(m, marks=pytest.mark.slow) for m in ("eager", "gradient", "vmap"))],
)
def test_jax(case, x, device, mode):
    jax = pytest.importorskip("jax")
    array = jax.device_put(x, jax.devices(device)[0])
    if mode == "vmap":
        both = jax.vmap(case.call)(jax.numpy.stack([-array, array]))
        results = tuple(each[1] for each in parts(both))
    else:
        results = (jax.jit(case.call) if mode == "compiled" else case.call)(array)
    check(results, case, x, jax.Array)
    assert all(part.devices() == array.devices() for part in parts(results))
    if mode == "gradient" and case.has_gradient:
        check_gradient(jax.jit(jax.grad(lambda y: loss(case.call(y))))(array), case, x)


@pytest.mark.slow
def test_dask(case, x):
    da = pytest.importorskip("dask.array")
    array = da.from_array(x, chunks=(4, 2))
    if case.on_dask:
        check(case.call(array), case, x, da.Array)
    else:
        with pytest.raises(TypeError, match="Dask"):
            case.call(array)
