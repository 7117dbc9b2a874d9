"""Running the public functions with changed tunings, on the real GPU."""

import contextlib
import importlib
from unittest import mock

from numba_scan.cuda.runtime import driver
from numba_scan.cuda.scan import tuning
from numba_scan.dispatch import eager


def module_of(name):
    """The module that has the function `NAME_tuning`."""
    if name == "scan":
        return tuning
    return importlib.import_module(f"numba_scan.cuda.{name}.tuning")


@contextlib.contextmanager
def retuned(**changes):
    """`retuned(scan={"spin_limit": 0})` changes fields of `scan_tuning` within a `with` block."""
    with contextlib.ExitStack() as stack:
        for name, fields in changes.items():
            module, function = module_of(name), f"{name}_tuning"

            def changed(*arguments, original=getattr(module, function), fields=fields):  # noqa: B008
                return original(*arguments)._replace(**fields)

            stack.enter_context(mock.patch.object(module, function, changed))
        # Plans and kernels are cached for each `Gpu`, so the block gets new ones.
        stack.enter_context(mock.patch.dict(driver.GPUS, clear=True))
        eager.forget_plans()
        stack.callback(eager.forget_plans)
        yield
