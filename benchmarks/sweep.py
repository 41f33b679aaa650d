"""Looks for cliffs: one size at a time is varied, beside torch and FAISS, and `prune=False`."""

import argparse
from functools import partial

import torch

import lazyred
from benchmarks import sizes, wide
from benchmarks.measure import duration, seconds
from benchmarks.workloads import clouds, squared
from lazyred import Vi, Vj

_SEARCH = {"rows": 1000, "columns": 20_000, "width": 128, "count": 10}


def search(device, **changed):
    rows, columns, width, count = (_SEARCH | changed).values()
    x, y = clouds(device, rows, columns, width)
    contenders = wide.search(device, x, y, count, None).contenders
    contenders.pop("scikit-learn", None)
    in_full = partial(squared(Vi(x), Vj(y)).argKmin, sizes.fitted(count), 1, prune=False)
    return contenders | {"prune=False": in_full}


def product(device, outputs):
    x, y = clouds(device, 2000, 8000, 32)
    b = clouds(device, 8000, 1, outputs)[0]

    def in_torch():
        return torch.cat([(block @ y.T).div_(8).exp_() @ b for block in x.split(256)])

    return {"lazyred": lambda: ((Vi(x) | Vj(y)) / 8).exp() @ b, "torch": in_torch}


SWEEPS = {
    "width": (search, [4, 8, 16, 17, 24, 32, 33, 48, 64, 100, 129, 256, 768, 2048]),
    "count": (search, [1, 2, 8, 16, 17, 32, 33, 64, 100, 256, 1000]),
    "rows": (search, [1, 2, 3, 4, 8, 16, 17, 32, 33, 64, 65, 128, 256, 512]),
    "outputs": (product, [1, 2, 4, 8, 16, 17, 24, 32, 64, 65, 128, 256]),
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(SWEEPS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tiny", action="store_true", help="only show that each sweep runs")
    arguments = parser.parse_args()
    sizes.is_tiny, device = arguments.tiny, arguments.device
    torch.set_num_threads(lazyred.get_num_threads())
    for name in arguments.names or SWEEPS:
        make, values = SWEEPS[name]
        for value in values[:1] if sizes.is_tiny else values:
            contenders = make(device, **{name: value})
            for run in contenders.values():
                run()
            budget = 0 if sizes.is_tiny else 0.4
            times = {peer: seconds(run, device, budget) for peer, run in contenders.items()}
            ours = times.pop("lazyred")
            ratios = "  ".join(f"{peer} {time / ours:5.2f}x" for peer, time in times.items())
            print(f"{name} {value:5}  {duration(ours):>8}  {ratios}", flush=True)


if __name__ == "__main__":
    main()
