"""How time and extra memory grow: `python -m benchmarks.scaling [picture.png]`."""

import sys

from benchmarks.measure import duration, peak_bytes, seconds
from benchmarks.workloads import clouds, gaussian_kernel, radius_for
from lazyred import Vi, Vj

TO_200K = (10_000, 20_000, 40_000, 100_000, 200_000)
TO_10M = (10_000, 100_000, 1_000_000, 10_000_000)


def _within_a_radius(distances, x):
    """About 50 neighbours, at any size."""
    return (distances < radius_for(50, len(x)) ** 2).sum(1)


CASES = {
    "broad Gaussian product, D=3": (3, TO_200K, lambda d, x: gaussian_kernel(d) @ x[:, :1]),
    "kNN, D=128, K=10": (128, [n // 2 for n in TO_200K], lambda d, x: d.argKmin(10, 1)),
    "kNN, D=3, K=10": (3, TO_10M, lambda d, x: d.argKmin(10, 1)),
    "counting within a radius, D=3": (3, TO_10M, _within_a_radius),
}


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
    memory.loglog(ends, [n**2 * 4e-6 for n in ends], ":", color="grey", label="the matrix")
    time.set(xlabel="N = M", ylabel="seconds")
    memory.set(xlabel="N = M", ylabel="extra memory with the result, MB")
    for axes in (time, memory):
        axes.legend(frameon=False, fontsize=9)
    figure.savefig(path, dpi=100)


def main():
    results = {}
    for name, (width, sizes, reduce) in CASES.items():
        results[name] = [measured(width, size, reduce) for size in sizes]
        print(name)
        for n, elapsed, peak in results[name]:
            rates = f"{elapsed / n * 1e9:8.0f} ns and {peak / n:4.0f} bytes a point"
            print(f"  N={n:<8} {duration(elapsed):>10} {rates}")
    if sys.argv[1:]:
        draw(results, sys.argv[1])


if __name__ == "__main__":
    main()
