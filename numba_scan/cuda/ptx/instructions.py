"""Single PTX instructions that Numba lacks, or offers only with the wrong types."""

from typing import Any

from numba import float32, int32, int64, types, uint16, uint32, uint64

from numba_scan.cuda.ptx.assembly import instruction

# Memory ordering


@instruction("griddepcontrol.wait;")
def follow_earlier_kernels() -> None:
    """Go on once the stream's earlier kernels are done, and their stores visible. Needs sm_90."""


@instruction("cp.async.wait_all;")
def wait_for_copies() -> None:
    """Go on once this thread's calls of `copy_to_shared` have finished. Needs sm_80."""


# Prefetching


@instruction("cp.async.bulk.prefetch.L2.global.L2::cache_hint [$0], $1, $2;")
def prefetch_range(address: int64, size: uint32, policy: uint64) -> None:
    """Start fetching bytes into L2. The first two arguments are multiples of 16. Needs sm_90."""


@instruction("prefetch.global.L2 [$0];")
def prefetch_line(address: int64) -> None:
    """Start fetching the cache line at `address` into L2."""


# Policies, which tell L2 how soon to evict the lines of an access. Only hints. They need sm_80.


@instruction("createpolicy.fractional.L2::evict_first.b64 $0;", pure=True)
def evict_first() -> uint64:
    """Before all others."""


@instruction("createpolicy.fractional.L2::evict_normal.b64 $0;", pure=True)
def evict_normal() -> uint64:
    """In their turn. Unlike an access with no policy, this undoes `evict_last`."""


@instruction("createpolicy.fractional.L2::evict_last.b64 $0;", pure=True)
def evict_last() -> uint64:
    """After all others, even those of later kernels."""


# Warps. Every lane must take part.


@instruction("{ .reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1; }")
def ballot(condition: uint32) -> uint32:
    """One bit for each lane, set where its `condition` holds."""


@instruction(
    "{ .reg .pred p; .reg .b32 t; and.b32 t, $1, $2; setp.ne.u32 p, t, 0; "
    "vote.sync.ballot.b32 t, p, -1; @!p mad.lo.u32 t, t, $3, $3; mov.b32 $0, t; }"
)
def lanes_agreeing(word: uint32, bit: uint32, ones: uint32) -> uint32:
    """The lanes whose `word & bit` is as this lane's. Every lane must take part.

    `ones` is -1, unknown to the compiler. A ballot is then inverted as `t * -1 + -1` on the
    multiplier, which is idle, and not on the integer unit, which is the bottleneck.
    """


_THREE_MASKS: Any = types.UniTuple(uint32, 3)


@instruction(
    "mov.u32 $0, %lanemask_lt; mov.u32 $1, %lanemask_ge; mov.u32 $2, %lanemask_gt;", pure=True
)
def lane_masks() -> _THREE_MASKS:
    """The lanes below this one, all the others, and those above it."""


@instruction("redux.sync.add.u32 $0, $1, -1;")
def reduce_add(word: uint32) -> uint32:
    """The sum of the lanes' words. Needs sm_80."""


@instruction("redux.sync.min.u32 $0, $1, -1;")
def reduce_min(word: uint32) -> uint32:
    """The least of the lanes' words. Needs sm_80."""


# Bits


@instruction(
    "{ .reg .pred p; .reg .b32 t; setp.ne.u32 p, $3, 0; setp.lt.xor.u32 p, $2, $1, p; "
    "mov.b32 t, $1; @p mul.lo.u32 t, $2, $4; mov.b32 $0, t; }",
    pure=True,
)
def min_or_max(own: uint32, other: uint32, wants_max: uint32, one: uint32) -> uint32:
    """The lesser word, or the greater if `wants_max`.

    `one` is 1, unknown to the compiler. The word is then moved by the multiplier, which is idle.
    """


@instruction("popc.b32 $0, $1;", pure=True)
def count_bits(word: uint32) -> uint32:
    """The number of set bits."""


@instruction("{ .reg .b32 t; brev.b32 t, $1; clz.b32 $0, t; }", pure=True)
def lowest_bit(word: uint32) -> int32:
    """The position of the lowest set bit, or 32 if there is none."""


@instruction("mul.hi.u32 $0, $1, $2;", pure=True)
def multiply_high(left: uint32, right: uint32) -> uint32:
    """The upper half of the 64-bit product."""


@instruction("mad.wide.s32 $0, $1, $2, $3;", pure=True)
def multiply_add_wide(left: int32, right: int32, addend: int64) -> int64:
    """`left * right + addend`, in one instruction."""


@instruction("lop3.b32 $0, $1, $2, $3, 128;", pure=True)
def and_three(first: uint32, second: uint32, third: uint32) -> uint32:
    """`first & second & third`, in one instruction."""


@instruction("clz.b32 $0, $1;", pure=True)
def leading_zeros(word: uint32) -> int32:
    """The number of clear bits above the highest set one."""


@instruction("mul.hi.u64 $0, $1, $2;", pure=True)
def multiply_high_64(left: uint64, right: uint64) -> uint64:
    """The upper half of the 128-bit product."""


@instruction("{ .reg .b32 s; or.b32 s, $2, 0x4440; prmt.b32 $0, $1, 0, s; }", pure=True)
def byte_of(word: uint32, index: uint32) -> uint32:
    """Byte `index` of `word`, in one instruction."""


# Floats


@instruction("min.f32 $0, $1, $2;", pure=True)
def least_number(first: float32, second: float32) -> float32:
    """The lesser of two floats. It is NaN only if both are."""


@instruction("min.NaN.f32 $0, $1, $2;", pure=True)
def least_or_nan(first: float32, second: float32) -> float32:
    """The lesser of two floats. It is NaN if either is. Needs sm_80."""


@instruction("fma.rn.f32 $0, $1, $2, $3;", pure=True)
def fma(left: float32, right: float32, addend: float32) -> float32:
    """`left * right + addend`, rounded only once."""


@instruction("ex2.approx.ftz.f32 $0, $1;", pure=True)
def exp2(value: float32) -> float32:
    """`2**value`, to within two units in the last place."""


@instruction("cvt.f32.f16 $0, $1;", pure=True)
def from_float16(bits: uint16) -> float32:
    """The value of a float16's bits."""


@instruction("cvt.rn.f16.f32 $0, $1;", pure=True)
def to_float16(value: float32) -> uint16:
    """The bits of the nearest float16."""


@instruction("cvt.rn.bf16.f32 $0, $1;", pure=True)
def to_bfloat16(value: float32) -> uint16:
    """The bits of the nearest bfloat16. Needs sm_80."""
