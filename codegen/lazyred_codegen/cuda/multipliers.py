"""The instructions with which GPUs multiply 8-bit codes."""

from lazyred_codegen.cuda.source import PACK, WARP, CudaBuilder
from lazyred_codegen.filtering.multipliers import Multiplier
from lazyred_codegen.kernel.fragments import Fragment, MatrixInstruction, Registers
from lazyred_codegen.skeletons.plan import Tile

# An emulator brings its own twins of these. NVRTC 12.1 declares __dp4a, and does not define it.
_DOT_PRODUCT = """\
#ifndef LAZYRED_EMULATED
__device__ __forceinline__ int dp4a_s8(int a, int b, int c) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b)); return c; }
#endif
"""
# NVRTC before 13.1 never finishes compiling an mma whose operands pass through converted addresses.
_TENSOR_CORES = """\
#ifndef LAZYRED_EMULATED
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1301
#define __cvta_global_to_generic(address) (address)
#endif
__device__ __forceinline__ Pack<int> mma_m16n8k32_s8(
    int a0, int a1, int a2, int a3, int b0, int b1, int c0, int c1, int c2, int c3) {
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c0), "+r"(c1), "+r"(c2), "+r"(c3)
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  return Pack<int>{{c0, c1, c2, c3}}; }
#endif
"""


def _dp4a(a: Registers, b: Registers, c: Registers) -> Registers:
    builder = c[0].builder
    assert isinstance(builder, CudaBuilder)
    builder.definitions[_DOT_PRODUCT] = None
    return [builder.value(f"dp4a_s8({a[0].text}, {b[0].text}, {c[0].text})", "int32")]


def _mma(a: Registers, b: Registers, c: Registers) -> Registers:
    builder = c[0].builder
    assert isinstance(builder, CudaBuilder)
    builder.definitions[_TENSOR_CORES] = None
    arguments = ", ".join(value.text for value in (*a, *b, *c))
    results = builder.pack(f"mma_m16n8k32_s8({arguments})", "int32")
    return [results[number] for number in range(PACK)]


DP4A = MatrixInstruction("dp4a", _dp4a, rows=WARP)
# The fragments are those of the PTX manual's "Matrix Fragments for mma.m16n8k32".
MMA = MatrixInstruction(
    "mma.m16n8k32",
    _mma,
    rows=16,
    columns=8,
    words=8,
    seats=4,
    a=Fragment(by_group=(1, 0), by_seat=(0, 1), registers=((0, 0), (8, 0), (0, 4), (8, 4))),
    b=Fragment(by_group=(1, 0), by_seat=(0, 1), registers=((0, 0), (0, 4))),
    c=Fragment(by_group=(1, 0), by_seat=(0, 2), registers=((0, 0), (0, 1), (8, 0), (8, 1))),
)


def multiplier_for(architecture: int) -> Multiplier | None:
    """`architecture` is 90 for sm_90."""
    if architecture >= 80:
        return Multiplier(MMA, WARP, Tile(2, 4), 0.05, PACK)
    return Multiplier(DP4A, WARP, Tile(1, 16), 0.35, PACK) if architecture >= 61 else None
