"""Several GPUs in one process, played by two interpreters."""

import numpy as np
import pytest

from numba_scan import argsort, cumsum, linear_recurrence, scan, sort, sort_by_key, topk
from numba_scan.interop import ADAPTERS, describe
from numba_scan.interop.numpy import shared_operand

pytest.importorskip("numba_cuda", reason="compiling kernels needs numba-cuda")
from numba_scan.cuda.runtime import driver
from tests.interpreter import Machine
from tests.interpreter.arrays import InterpretedAdapter
from tests.interpreter.gpu import InterpretedGpu

X = np.random.default_rng(0).integers(-9, 9, 1500).astype("f4")


class OneOfSeveral(InterpretedGpu):
    """Like a real GPU, it only works while it is current: on top of the stack `contexts`."""

    def __init__(self, ordinal, contexts):
        super().__init__(Machine())
        self.ordinal, self._contexts = ordinal, contexts

    def enter(self):
        if self._contexts[-1] is self:
            return False
        self._contexts.append(self)
        return True

    current = driver.Gpu.current

    def is_current(self):
        return self._contexts[-1] is self

    def leave(self):
        assert self._contexts.pop() is self

    def kernel(self, build, spec):
        launch = super().kernel(build, spec)

        def launch_if_current(*arguments):
            assert self._contexts[-1] is self
            launch(*arguments)

        return launch_if_current

    def allocate(self, size, stream):
        assert self._contexts[-1] is self
        return super().allocate(size, stream)


class TwoGpus(InterpretedAdapter):
    """An array library for both. A kernel that touches the other GPU's memory is an error."""

    def __init__(self):
        super().__init__(None)
        self.contexts = []
        self.gpus = [OneOfSeveral(ordinal, self.contexts) for ordinal in range(2)]

    def describe(self, array):
        (device,) = (g.ordinal for g in self.gpus if g.machine.memory.covers(array.address))
        facts = array.dtype, array.shape, array.strides, device, array.address & 15, True
        return shared_operand(self, *facts), array.address, array

    def allocator(self, layout, device):
        return InterpretedAdapter(self.gpus[device].machine.memory).allocator(layout, device)

    def put(self, array, device):
        source, address, _ = describe(array)
        result, target = self.allocator(source.layout, device)()
        self.gpus[device].copy(target, address, array.nbytes, 0)
        return result


@pytest.fixture
def library(interpreter, monkeypatch):
    library = TwoGpus()
    library.contexts.append(library.gpus[0])
    monkeypatch.setitem(ADAPTERS, type(interpreter.put(X)), library)
    monkeypatch.setattr(driver, "GPUS", dict(enumerate(library.gpus)))
    monkeypatch.setattr(driver, "current_gpu", lambda: library.contexts[-1])
    yield library
    for gpu in library.gpus:
        gpu.launches.clear()
        gpu.machine.memory.release()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (cumsum, X.cumsum()),
        (lambda x: scan(x, reverse=True), X[::-1].cumsum()[::-1]),
        (sort, np.sort(X)),
        (argsort, np.argsort(X, kind="stable")),
    ],
)
def test_a_call_runs_on_its_arrays_gpu(interpreter, library, call, expected):
    for device in (1, 0, 1):
        result = call(library.put(X, device))
        assert library.describe(result)[0].device == device
        assert library.contexts == [library.gpus[0]]
        assert library.gpus[device].launches
        assert not library.gpus[1 - device].launches
        np.testing.assert_array_equal(interpreter.get(result), expected)
        library.gpus[device].launches.clear()


def test_host_arrays_go_through_the_current_gpu(library):
    for device in (1, 0, 1):
        library.gpus[device].enter()
        np.testing.assert_array_equal(cumsum(X, device="cuda"), X.cumsum())
        assert library.gpus[device].launches
        assert not library.gpus[1 - device].launches
        library.gpus[device].launches.clear()


@pytest.mark.parametrize("call", [cumsum, sort, argsort, lambda x: topk(x, 3)])
def test_an_error_leaves_the_current_gpu_as_it_was(library, monkeypatch, call):
    def full(*_):
        raise MemoryError

    x = library.put(X, 1)
    monkeypatch.setattr(library, "allocator", lambda *_: full)
    with pytest.raises(MemoryError):
        call(x)
    assert library.contexts == [library.gpus[0]]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, other: cumsum(x, out=other(X)),
        lambda x, other: scan(x, keys=other(X)),
        lambda x, other: scan(x, initial=other(np.array(1, "f4"))),
        lambda x, other: scan(x, offsets=other(np.array([0, X.size]))),
        lambda x, other: scan((x, other(X)), lambda a, b: b),
        lambda x, other: linear_recurrence(x, other(X)),
        lambda x, other: sort(x, out=other(X)),
        lambda x, other: sort(x, offsets=other(np.array([0, X.size]))),
        lambda x, other: argsort(x, out=other(X.astype("i8"))),
        lambda x, other: sort_by_key(x, other(X)),
    ],
)
def test_arrays_on_different_gpus_are_refused(library, call):
    with pytest.raises(ValueError, match=r"different devices, GPU \d and GPU \d"):
        call(library.put(X, 1), lambda array: library.put(array, 0))
    assert not any(gpu.launches for gpu in library.gpus)
    assert library.contexts == [library.gpus[0]]
