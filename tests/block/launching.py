"""Launches ordinary `@cuda.jit` kernels on the PTX interpreter, or by Numba on the real GPU."""

import functools
import re
from types import ModuleType

import numba
import numpy as np
from cuda.bindings import nvjitlink
from numba import cuda

from numba_scan.cuda import _compat
from tests.interpreter import Machine, Program, Schedule
from tests.interpreter.harness import upload
from tests.processes import ROOT

EXAMPLES = ROOT / "docs" / "examples" / "kernels"
REGISTERS_PER_BLOCK = 65536


@functools.cache
def _translate(kernel, kinds):
    """Compile with Numba's defaults, as its dispatcher would. Only the GPU's answer is faked."""
    with _compat.compiler_lock, _compat.targeting((9, 0)):
        ir, _ = cuda.compile(
            kernel.py_func,
            numba.void(*kinds),
            device=False,
            abi="numba",
            cc=(9, 0),
            output="ltoir",
            launch_bounds=kernel.targetoptions["launch_bounds"],
        )
    return ir


def _link(kernel, kinds, *options):
    ir = _translate(kernel, kinds)
    options = ["-arch=sm_90", "-lto", *options]
    linker = nvjitlink.create(len(options), options)
    nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, ir, len(ir), "kernel")
    nvjitlink.complete(linker)
    return linker


@functools.cache
def program(kernel, kinds):
    linker = _link(kernel, kinds, "-ptx")
    ptx = bytearray(nvjitlink.get_linked_ptx_size(linker))
    nvjitlink.get_linked_ptx(linker, ptx)
    nvjitlink.destroy(linker)
    return Program(ptx.decode())


@functools.cache
def registers(kernel, kinds):
    """For each thread, in the machine code."""
    linker = _link(kernel, kinds, "-verbose", "-Xptxas=-v")
    log = bytearray(nvjitlink.get_info_log_size(linker))
    nvjitlink.get_info_log(linker, log)
    nvjitlink.destroy(linker)
    return int(re.search(rb"Used (\d+) registers", log)[1])


class Interpreted:
    """Makes `kernel[blocks, threads](...)` run on the interpreter, on contiguous NumPy arrays."""

    xp, to_numpy = np, staticmethod(np.asarray)

    def __init__(self, monkeypatch):
        self.machine = Machine(Schedule(races="lanes"))
        dispatcher = type(cuda.jit(lambda: None))
        monkeypatch.setattr(
            dispatcher,
            "__getitem__",
            lambda kernel, shape: functools.partial(self._launch, kernel, *shape),
        )

    def _launch(self, kernel, blocks, threads, *arguments):
        arrays = {id(each): each for each in arguments if isinstance(each, np.ndarray)}
        copies = {key: upload(self.machine, array.ravel()) for key, array in arrays.items()}
        flat = []
        for each in arguments:
            if id(each) in arrays:
                address = copies[id(each)][1]
                flat += [0, 0, each.size, each.itemsize, address, *each.shape, *each.strides]
            else:
                flat.append(each)
        kinds = tuple(map(numba.typeof, arguments))
        needed = registers(kernel, kinds) * np.prod(threads)
        assert needed <= REGISTERS_PER_BLOCK, "a GPU would refuse this launch"
        self.machine.launch(program(kernel, kinds), blocks, threads, flat)
        for key, array in arrays.items():
            array[...] = copies[key][0].reshape(array.shape)


class Real:
    def __init__(self):
        import cupy

        self.xp, self.to_numpy = cupy, cupy.asnumpy


def run(device, kernel, blocks, threads, *arguments):
    """Launch on copies of the arrays, and return those copies."""
    moved = [device.xp.array(a) if isinstance(a, np.ndarray) else a for a in arguments]
    kernel[blocks, threads](*moved)
    return [device.to_numpy(each) for each in moved if hasattr(each, "shape")]


@functools.cache
def example(name, xp):
    """A file of the tutorial, with `xp` in the place of CuPy."""
    path, module = EXAMPLES / f"{name}.py", ModuleType(name)
    source = path.read_text().replace("import cupy as cp", f"import {xp.__name__} as cp")
    exec(compile(source, path, "exec"), vars(module))
    return module
