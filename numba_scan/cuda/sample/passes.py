"""The passes that a block makes over its row of logits. The whole block calls each."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import cuda, float32, int32, int64, uint32, uint64

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.keys import KeyFormat, inverse_function
from numba_scan.cuda.block.keys import radix_key_function
from numba_scan.cuda.block.reductions import block_minimizer
from numba_scan.cuda.block.sweep import sweeper
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import bit_length, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, shared, shared_add
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.sample import tally, weights
from numba_scan.cuda.sample.tally import Table, Tally
from numba_scan.cuda.sample.weights import DEPTH_BITS, MANTISSA_BITS, Scale, bin_of, depth_of
from numba_scan.cuda.select.candidates import Candidates
from numba_scan.cuda.select.radix import bins_per_thread
from numba_scan.cuda.select.tuning import Shape
from numba_scan.operators import casts


class SampleSpec(NamedTuple):
    dtype: DType
    shape: Shape  # which lists as many keys as it has bins
    architecture: int
    is_long: bool  # whether the row gets a shortlist, and may be shared among blocks

    @property
    def keys(self) -> KeyFormat:
        """Those of the type that the logits are computed in."""
        return KeyFormat("float", dtypes.working(self.dtype).itemsize)


class Row(NamedTuple):
    """Logits in global memory: a whole row, a block's share of one, or a shortlist."""

    address: int
    length: int
    origins: int  # for a shortlist, the address of each key's uint32 position in its row, or else 0


class Bracket(NamedTuple):
    """The radix keys from `low` to `high`. Once those are equal, the positions narrow in turn."""

    low: Any
    high: Any
    first: Any
    last: Any
    before: Tally  # of all earlier keys
    through: Tally  # of those and its own


class Passes(NamedTuple):
    find_greatest: Callable[..., Any]
    count_by_depth: Callable[..., None]
    collect: Callable[..., Any]
    count_by_key: Callable[..., None]
    # The rest are for single keys.
    value_of: Callable[..., Any]  # (radix key) -> its logit
    digit_shift: Callable[..., int]  # (bracket) -> the logarithm of the width of each of its bins
    count_key: Callable[..., None]


@device
def is_inside(bracket: Bracket, key: Any, position: uint32) -> bool:
    has_key = (key >= bracket.low) & (key <= bracket.high)
    return has_key & (position >= bracket.first) & (position <= bracket.last)


@device
def _position_in_row(origins: int64, position: int64) -> uint32:
    return load(origins + 4 * position, uint32) if origins else uint32(position)


def logit_reader(spec: SampleSpec) -> Callable[..., Any]:
    """Make `logit_of(raw)`, for the bits that a sweep reads."""
    Stored = numba.from_dtype(dtypes.storage(spec.dtype))
    decode = casts.reader(spec.dtype, spec.dtype, dialect(spec.architecture))
    return device(lambda raw: decode(reinterpret(raw, Stored)))


def row_sweeper(spec: SampleSpec, in_flight: int = 4) -> Callable[..., Any]:
    """A decorator that makes a `visit` into a sweep. See `sweeper`."""
    keys = KeyFormat("integer", spec.dtype.itemsize)
    return lambda visit: sweeper(keys, spec.shape.threads, device(visit), in_flight)


def passes(spec: SampleSpec) -> Passes:
    (dtype, shape, architecture, _), keys = spec, spec.keys
    Real = casts.working_type(dtype)
    Key = keys.radix_type
    BINS, DIGIT_BITS, COARSER = shape.capacity, shape.digit_bits, DEPTH_BITS - shape.digit_bits
    logit_of, over_a_row = logit_reader(spec), row_sweeper(spec)
    beside_a_selection = row_sweeper(spec, in_flight=2)  # which holds many registers
    block_minima = block_minimizer(Key, architecture)
    THREADS, SHARE, SIZE = shape.threads, bins_per_thread(shape), dtype.itemsize
    # The mantissas of so many keys of one bin add up to within 2**31 of as many typical ones. So
    # the low 32 bits of their sum fix the rest.
    PIECE = 2**31 // (weights.SPREAD << COARSER)
    radix_key_of, raw_of = radix_key_function(keys), inverse_function(keys, device)
    key_of = device(lambda logit: radix_key_of(reinterpret(logit, Key), -1))  # in descending order
    value_of = device(lambda key: reinterpret(raw_of(Key(~key)), Real))

    @over_a_row
    def sweep_for_greatest(_: int64, greatest: Any, raw: Any, position: int64) -> Any:
        logit = logit_of(raw)
        return max(greatest, logit if logit == logit else Real(math.inf))

    @device
    def find_greatest(row: Row) -> Any:
        """NaN counts as infinity."""
        key = key_of(sweep_for_greatest(row.address, row.length, 0, Real(-math.inf)))
        return value_of(block_minima(key, key, shared(Key, 64))[0])

    @over_a_row
    def sweep_by_depth(context: Any, above_min_p: int32, raw: Any, _: int64) -> int32:
        """Count a key, and add to `table.low` what its mantissa lacks of the greatest.

        Recent GPUs merge the lanes that add 1 to one word, but others queue for it. In a row of
        equal keys all lack 0, so each lane may as well add that to a word of its own.
        """
        scale, limit, table, lane = context
        depth = depth_of(logit_of(raw), scale)
        if bin_of(depth) < 1 << DEPTH_BITS:
            number = uint32(bin_of(depth) >> COARSER)
            lack = uint32((1 << MANTISSA_BITS) - weights.mantissa_of(depth, scale))
            shared_add(table.keys, number, 1)
            shared_add(table.low, number if lack else lane, lack)
        return int32(above_min_p + (depth <= limit))

    @device
    def take_bin(table: Table, number: int32, scale: Scale) -> Tally:
        """Empty a bin. Its sum may have wrapped around, and an estimate shows how often."""
        (count, lack), first_bin = tally.entry(table, number), uint32(number << COARSER)
        tally.clear(table, number)
        estimate = count * weights.typical_mantissa(first_bin, 1 << COARSER, scale)
        total = estimate + int32((count << MANTISSA_BITS) - lack - estimate)
        return Tally(count, total << weights.shift_of(first_bin, scale))

    @device
    def count_by_depth(
        row: Row, scale: Scale, limit: float32, table: Table, tallies: Any, above_min_p: Any
    ) -> None:
        """Fill each thread's `tallies`, and count the keys that are no deeper than `limit`.

        Carrying a sum into a second word would double the work for each key. So the row is taken
        in pieces, and `take_bin` restores what was not carried.
        """
        context = scale, limit, table, uint32(thread_index() & 31)
        for item in unrolled(SHARE):
            tallies[item] = Tally(0, 0)
        for start in range(0, row.length, PIECE):
            length = min(PIECE, row.length - start)
            own = sweep_by_depth(row.address + start * SIZE, length, context, int32(0))
            shared_add(above_min_p, 0, own)
            cuda.syncthreads()
            for item in unrolled(SHARE):
                added = take_bin(table, int32(thread_index() * SHARE + item), scale)
                tallies[item] = tally.plus(tallies[item], added)
            cuda.syncthreads()

    @beside_a_selection
    def sweep_to_collect(context: Any, extremes: Any, raw: Any, position: int64) -> Any:
        """It compares logits, which is quicker than making their radix keys."""
        scale, (first_bin, bins), (greatest, least, first, last), origins, fits, found = context
        logit = logit_of(raw)
        if uint32(bin_of(depth_of(logit, scale)) - first_bin) >= bins:
            return extremes
        at = _position_in_row(origins, position)
        if (logit <= greatest) & (logit >= least) & (at >= first) & (at <= last):
            extremes = max(extremes[0], logit), min(extremes[1], logit)
            if fits:
                slot = shared_add(found.length, 0, 1)
                found.keys[slot], found.positions[slot] = reinterpret(logit, Key), at
        return extremes

    @device
    def collect(row: Row, scale: Scale, bins: Any, bracket: Bracket, found: Candidates) -> Any:
        """List the keys that a bracket has in some bins, if they fit. Returns their range."""
        low, high, first, last, before, through = bracket
        if thread_index() == 0:
            found.length[0] = 0
        cuda.syncthreads()
        fine_bins = uint32(bins[0] << COARSER), uint32(bins[1] << COARSER)
        edges = value_of(low), value_of(high), first, last
        fits = through.keys - before.keys <= BINS
        context = scale, fine_bins, edges, row.origins, fits, found
        nothing = Real(-math.inf), Real(math.inf)
        greatest, least = sweep_to_collect(row.address, row.length, context, nothing)
        low, inverted = block_minima(key_of(greatest), Key(~key_of(least)), shared(Key, 64))
        for slot in range(thread_index(), found.length[0], THREADS):
            found.keys[slot] = key_of(reinterpret(found.keys[slot], Real))
        return low, Key(~inverted)

    @device
    def digit_shift(bracket: Bracket) -> int32:
        span = uint64(Key(bracket.high - bracket.low)) or uint64(bracket.last - bracket.first)
        return int32(max(bit_length(span) - DIGIT_BITS, 0))

    @device
    def count_key(context: Any, key: Any, position: uint32) -> None:
        """Equal keys have equal weights, so those need only be counted."""
        scale, bracket, shift, table = context
        if is_inside(bracket, key, position):
            if bracket.low == bracket.high:
                shared_add(table.keys, uint32(position - bracket.first) >> shift, 1)
            else:
                weight = weights.weight_of(value_of(key), scale)
                digit = uint32(Key(key - bracket.low) >> shift)
                tally.add(table, digit, uint32(weight), uint32(weight >> 32))

    @beside_a_selection
    def sweep_by_key(context: Any, nothing: int64, raw: Any, position: int64) -> int64:
        (counting, origins), key = context, key_of(logit_of(raw))
        if (key >= counting[1].low) & (key <= counting[1].high):
            count_key(counting, key, _position_in_row(origins, position))
        return nothing

    @device
    def count_by_key(row: Row, scale: Scale, bracket: Bracket, table: Table) -> None:
        counting = scale, bracket, digit_shift(bracket), table
        sweep_by_key(row.address, row.length, (counting, row.origins), 0)
        cuda.syncthreads()

    return Passes(
        find_greatest, count_by_depth, collect, count_by_key, value_of, digit_shift, count_key
    )
