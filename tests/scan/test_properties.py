"""Every small length, and Hypothesis against NumPy."""

import functools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import numba_scan
from numba_scan import scan
from tests.scan.reference import assert_same, expected, slow, whole_numbers


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@pytest.mark.parametrize("options", [{}, *slow({"exclusive": True})], ids=str)
def test_every_length_up_to_two_tiles(interpreter, rng, options):
    x = whole_numbers(rng, 2 * 512 + 34, "f4")
    want = expected(x, **options)
    for length in range(len(x) + 1):
        got = scan(interpreter.put(x[:length]), **options)
        assert_same(interpreter.get(got), want[:length])
    assert interpreter.launches[-1].blocks == 3


@pytest.mark.slow
@seeded(150)
@given(
    x=arrays.arrays("f4", st.integers(0, 1100), elements=st.integers(-99, 99)),
    options=st.sampled_from(
        [{}, {"exclusive": True}, {"reverse": True}, {"include_initial": True}]
    ),
    method=st.sampled_from(["lookback", "two_pass"]),
    skipped=st.integers(0, 3),
)
def test_options_against_numpy(place, x, options, method, skipped):
    assert_same(
        place(scan, x[skipped:], method=method, **options), expected(x[skipped:], **options)
    )


@st.composite
def calls(draw, sources, targets):
    """The arguments of a cumulative function, wrong ones too."""

    def laid_out(shape, dtype):
        order = draw(st.permutations(range(len(shape))))
        steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
        room = np.empty([shape[axis] * abs(steps[axis]) for axis in order], dtype)
        return room.transpose(np.argsort(order))[(*(np.s_[::step] for step in steps), ...)]

    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    x = laid_out(shape, draw(st.sampled_from(sources)))
    x[...] = draw(arrays.arrays("i1", shape, elements=st.integers(0, 2)))
    if x.ndim and x.size and draw(st.integers(0, 5)) == 0:
        x = np.broadcast_to(x[:1], shape)
    axis = draw(st.none() | st.integers(-len(shape) - 1, len(shape)))
    out = None
    if draw(st.booleans()):
        right = (x.size,) if axis is None or not shape else shape
        wanted = draw(st.sampled_from([right, right, right, (*right, 2), (*right[:-1], 7)]))
        out = laid_out(wanted, draw(st.sampled_from(targets)))
    return x, axis, out


def outcome(function):
    try:
        result = function()
    except (TypeError, ValueError) as error:
        return type(error)
    strides = [
        s for s, n in zip(result.strides, result.shape, strict=True) if n > 1 and result.size
    ]
    return result.dtype, result.shape, strides, result.tolist()


def compare(call, name, x, axis, out):
    ours = outcome(lambda: call(getattr(numba_scan, name), x, axis=axis, out=out))
    numpy = functools.partial(getattr(np, name), x, axis=axis)
    theirs = outcome(numpy)
    if out is not None and isinstance(theirs, tuple) and theirs[1] != out.shape:
        # Some releases of NumPy take such an `out` and leave part of it unwritten, so ask only
        # whether they object to its dtype.
        fitting = outcome(lambda: numpy(out=np.empty(theirs[1], out.dtype)))
        assert ours == (ValueError if isinstance(fitting, tuple) else fitting)
    else:
        assert ours == outcome(lambda: numpy(out=out))


@pytest.mark.slow
@seeded(300)
@given(call=calls(["?", "i2", "f4"], ["f4"]), name=st.sampled_from(["cumsum", "cumulative_sum"]))
def test_the_drop_ins_against_numpy(place, call, name):
    def through_kernels(function, x, axis, out):
        x, out = (None if a is None else place.put(a) for a in (x, out))
        return place.get(function(x, axis=axis, out=out, **place.where))

    x, axis, out = call
    # Each pair of dtypes and kind of tile is a kernel to compile, so keep the narrow ones flat.
    compare(
        through_kernels, name, x if x.dtype == "f4" or axis is None else x.astype("f4"), axis, out
    )


@pytest.mark.slow
@seeded(1500)
@given(
    call=calls(["?", "u1", ">i4", "u8", "f4", "c16", "g", "O", "m8[s]"], ["i8", "f8", "c16"]),
    name=st.sampled_from(["cumsum", "cumprod", "nancumsum", "nancumprod", "cumulative_prod"]),
)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_the_drop_ins_on_the_host_by_default(call, name):
    compare(lambda function, x, **options: function(x, **options), name, *call)
