"""A call whose results' length depends on the data, at the cost of one wait."""

from collections.abc import Callable, Sequence
from typing import Any

from numba_scan.core.errors import needs_size
from numba_scan.core.layout import Layout, dense
from numba_scan.core.plan import FIRST_ARRAY, Bindings, Plan, Slot, is_worth_a_view
from numba_scan.cuda.runtime.replay import GpuPlan, Recording
from numba_scan.interop import Operand


class WaitingPlan(GpuPlan):
    """Its steps write the true length to pinned memory. It returns the cut results, and None.

    `cut` has the layout of each result that is cut along its first axis, and None for any other.
    If their length was a guess that proves too short, the plan `with_size` makes them again.
    """

    def __init__(
        self,
        recording: Recording,
        inputs: Sequence[Operand | None],
        cut: Sequence[Layout | None],
        with_size: Callable[[int], Plan],
    ) -> None:
        super().__init__(recording, inputs)
        self._first_result = FIRST_ARRAY + len(inputs)
        self._with_size = with_size
        self._cut = [(n, x.dtype, x.shape) for n, x in enumerate(cut) if x]

    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        gpu, resources = self._gpu, self._resources
        # After an error a kernel may yet write to the word, so it is then never lent again.
        word, bindings[Slot.LENGTH] = lent = resources.pinned_word()
        results = super().run(owners, bindings, None)
        handle, entered = bindings[Slot.STREAM], gpu.enter()
        try:
            if gpu.is_capturing(handle):
                raise needs_size(self._name)
            gpu.synchronize(handle)
            count = word.value
            resources.idle_words.append(lent)
            if resources.report[0] or resources.held:
                resources.catch_up()  # the earlier calls' errors are known now
            for number, dtype, shape in self._cut:
                if count > shape[0]:
                    return self._run_again(count, owners, bindings)
                if not is_worth_a_view(count, shape):
                    layout = dense(dtype, (count, *shape[1:]))
                    copy, address = self._pool.allocator(layout, gpu.ordinal)()
                    if layout.nbytes:
                        source = bindings[self._first_result + number]
                        gpu.copy(address, source, layout.nbytes, handle)
                    results[number] = copy
                elif count < shape[0]:
                    results[number] = results[number][:count]
        finally:
            if entered:
                gpu.leave()
        return [*results, None]

    def _run_again(self, size: int, owners: list[Any], bindings: Bindings) -> list[Any]:
        plan = self._with_size(size)
        *results, _ = plan.run(owners, bindings[: self._first_result], None)
        plan.has_run = True
        return [*results, None]
