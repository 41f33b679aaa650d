// Twins of the instructions that multiply 8-bit integers. Part of kernel.h.
#pragma once

EMULATOR_UNCHECKED inline int dp4a_s8(int a, int b, int total) {
    for (int shift = 0; shift < 32; shift += 8)
        total += static_cast<signed char>(a >> shift) * static_cast<signed char>(b >> shift);
    return total;
}

namespace emulator {

struct Words {
    int low, high;
};

}  // namespace emulator

// The four lanes of group g hold rows g and g + 8 of A, and column g of B. Each has 4 depths of the
// first 16 in one register, and 4 of the others in another. Its results are those of its group's
// rows, in two neighbouring columns.
__noinline__ EMULATOR_UNCHECKED Pack<int> mma_m16n8k32_s8(int a0, int a1, int a2, int a3, int b0,
                                                          int b1, int c0, int c1, int c2, int c3) {
    using emulator::Words;
    const unsigned group = emulator::lane() / 4, seat = emulator::lane() % 4;
    Pack<int> sums{{c0, c1, c2, c3}};
    for (unsigned holder = 0; holder < 4; ++holder) {
        const Words rows[] = {__shfl_sync(~0u, Words{a0, a2}, 4 * group + holder),
                              __shfl_sync(~0u, Words{a1, a3}, 4 * group + holder)};
        for (unsigned n = 0; n < 2; ++n) {
            const Words column = __shfl_sync(~0u, Words{b0, b1}, 4 * (2 * seat + n) + holder);
            for (unsigned m = 0; m < 2; ++m) {
                int& sum = sums.part[2 * m + n];
                sum = dp4a_s8(rows[m].high, column.high, dp4a_s8(rows[m].low, column.low, sum));
            }
        }
    }
    return sums;
}
