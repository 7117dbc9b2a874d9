"""Plans a large sort that may finish within blocks. buckets.py and sample.py explain it."""

import math

from numba_scan.cuda.block.digits import BINS, order_arguments
from numba_scan.cuda.runtime.compiler import flatten
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sort import across_blocks, buckets, in_block, sample
from numba_scan.cuda.sort.buckets import Outlets
from numba_scan.cuda.sort.parts import LIST_COUNTS
from numba_scan.cuda.sort.sample import FEWEST_KEPT, FEWEST_SAVED, Keys, Limits
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning


def may_pay(tuning: SortTuning, task: Task) -> bool:
    """Whether well-spread keys would save enough passes. The GPU decides for the real ones."""
    (family, size), digits = task.order.format, order_arguments(task.order).digits
    if task.rows > 1 or size not in (4, 8) or task.length < tuning.hybrid_from[size == 8]:
        return False
    # With 32 bits, only the least that a block has to do is cheaper than the two passes saved, and
    # floats crowd their top 16 bits too much to save any.
    if size == 4 and (task.value_size or family != "integer"):
        return False
    return digits - _even_buckets(tuning, task)[0] >= FEWEST_SAVED


def sort(plan: Recorder, tuning: SortTuning, task: Task) -> None:
    """`task` has one row, and a target for its keys."""
    passes = across_blocks.prepare(plan, tuning, task)
    keys = Keys(task.keys, task.length, order_arguments(task.order), passes.parts.control)
    window = min(tuning.bucket_window, in_block.capacity(tuning, task) // 2)
    draws = _sample(plan, task, keys)
    tiny, large = _fullest_bucket(tuning, task) / BINS, tuning.large_bucket * window
    sizes = tiny, tiny / 8, large, large / 3, large / 64
    limits = Limits(*[_repeats(draws, task.length, size) for size in sizes])
    rules = passes.rules._replace(limits=limits)
    with plan.phase():
        buffers = across_blocks.allocate_buffers(plan, task, passes)
        across_blocks.launch(plan, tuning, task, passes._replace(rules=rules), buffers)
    _finish(plan, tuning, task, keys._replace(address=task.key_target), window)


def _fullest_bucket(tuning: SortTuning, task: Task) -> float:
    """The most keys that a key's bucket may have on average."""
    return tuning.fullest_buckets[task.order.format.size == 8] * in_block.capacity(tuning, task)


def _even_buckets(tuning: SortTuning, task: Task) -> tuple[int, float]:
    """How many top digits uniformly random keys need, and how many keys a bucket then has."""
    kept, top_bits = FEWEST_KEPT, (task.order.width - 1) % 8 + 1
    keys = task.length / (2**top_bits * BINS ** (kept - 1))
    while keys > _fullest_bucket(tuning, task):
        kept, keys = kept + 1, keys / BINS
    return kept, keys


def _sample(plan: Recorder, task: Task, keys: Keys) -> int:
    """Launch the sample, and return its number of draws.

    With 8 √n draws, about 32 repeat for each key in the mean bucket, whatever n is.
    """
    blocks, levels = -(-8 * math.isqrt(task.length) // sample.THREADS), keys.order.digits
    draws = blocks * sample.THREADS
    slots = 1 << (4 * draws - 1).bit_length()
    with plan.phase():
        arguments = *flatten(keys), plan.zeroed(4 * levels * slots), slots
        plan.launch(sample.build, task.order.format, levels * blocks, *arguments)
    return draws


def _repeats(draws: int, length: int, bucket: float) -> int:
    """How many draws repeat on average if each bucket has `bucket` keys."""
    buckets_hit = -math.expm1(-draws * bucket / length) * length / bucket
    return round(draws - buckets_hit)


def _usual_segment(tuning: SortTuning, task: Task, window: int) -> int:
    """A length that nearly all listed segments stay under, so that blocks can be made to measure.

    Integers are often uniformly random. For other keys, only the small buckets can be foreseen.
    """
    if task.order.format.family != "integer":
        return 1 << window.bit_length()
    bucket = _even_buckets(tuning, task)[1]
    segment = math.ceil(window / bucket) * bucket
    return int(segment + 5 * math.sqrt(segment))


def _finish(plan: Recorder, tuning: SortTuning, task: Task, keys: Keys, window: int) -> None:
    """Sort each bucket where it lies: within a block, or if it is too large by more passes."""
    whole = task.again_in_place(task.order)
    low_bits = 8 * (keys.order.digits - FEWEST_KEPT)
    low_digits = task.again_in_place(task.order._replace(width=low_bits))
    sparse_window = window // 8  # so short that buckets which are not dense seldom share one
    capacity, windows = in_block.capacity(tuning, whole), -(-task.length // sparse_window)
    passes = across_blocks.prepare(plan, tuning, low_digits, capacity + 1)

    with plan.phase():
        counts = passes.parts.control + LIST_COUNTS
        lists = in_block.allocate_lists(
            plan, whole, counts, 2 * windows, 1, _usual_segment(tuning, task, window)
        )
        blocks = min(-(-windows // buckets.THREADS), 8 * plan.gpu.multiprocessors)
        arguments = flatten((keys, window, sparse_window, Outlets(capacity, lists, passes.parts)))
        plan.launch(buckets.build, task.order.format, blocks, *arguments)
        in_block.sort_listed(plan, tuning, whole, lists)
    buffers = across_blocks.allocate_buffers(plan, low_digits, passes)
    across_blocks.launch(plan, tuning, low_digits, passes, buffers)
