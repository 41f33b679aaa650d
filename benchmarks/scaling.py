"""Time follows N x M, and extra memory N + M: `python -m benchmarks.scaling [picture.png]`."""

import sys

from benchmarks.measure import duration, peak_bytes, seconds
from benchmarks.workloads import clouds, gaussian_kernel
from lazyred import Vi, Vj

# Each ends at ten times the size in the main table.
CASES = {
    "Gaussian product, D=3": (3, 20_000, lambda d, x: gaussian_kernel(d) @ x[:, :1]),
    "kNN, D=3, K=10": (3, 20_000, lambda d, x: d.argKmin(10, 1)),
    "kNN, D=128, K=10": (128, 10_000, lambda d, x: d.argKmin(10, 1)),
}
FACTORS = (0.5, 1, 2, 5, 10)


def measured(width, size, reduce):
    x, y = clouds("cpu", size, size, width)

    def run():
        return reduce(Vi(x).sqdist(Vj(y)), x)

    run()
    return size, seconds(run, "cpu"), peak_bytes(run, "cpu")


def draw(results, path):
    import matplotlib.pyplot as plt

    figure, (time, memory) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for name, rows in results.items():
        sizes, times, peaks = zip(*rows, strict=True)
        time.loglog(sizes, times, "o-", label=name)
        memory.loglog(sizes, [max(peak, 1e5) / 1e6 for peak in peaks], "o-")
    ends = 5e3, 2e5
    time.loglog(ends, [n**2 * 1e-11 for n in ends], ":", color="grey", label="slope of N x N")
    memory.loglog(ends, [n**2 * 4e-6 for n in ends], ":", color="grey", label="the matrix")
    time.set(xlabel="N = M", ylabel="seconds")
    memory.set(xlabel="N = M", ylabel="extra memory with the result, MB")
    for axes in (time, memory):
        axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main():
    results = {}
    for name, (width, size, reduce) in CASES.items():
        results[name] = [measured(width, int(size * factor), reduce) for factor in FACTORS]
        print(name)
        for n, elapsed, peak in results[name]:
            rates = f"{elapsed / n**2 * 1e12:6.0f} ps a pair {peak / n:6.0f} bytes a point"
            print(f"  N={n:<7} {duration(elapsed):>10} {rates}")
    if sys.argv[1:]:
        draw(results, sys.argv[1])


if __name__ == "__main__":
    main()
