"""Importing is light, forks work, and memory stays flat."""

import subprocess
import sys

import pytest


def run(program):
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_importing_starts_no_thread_no_cuda_and_no_compiler():
    run("""
import sys, threading, lazyred
assert threading.active_count() == 1
assert not {"llvmlite", "cuda", "torch", "cupy", "sympy"} & set(sys.modules)
""")


def test_numpy_alone_needs_no_other_library_and_no_c_compiler():
    run("""
import os, sys, numpy as np, lazyred
os.environ["PATH"] = ""
x = np.arange(6.0).reshape(3, 2)
assert lazyred.cdist(x, x).argmin(1).ravel().tolist() == [0, 1, 2]
assert not {"cuda", "torch", "cupy", "sympy"} & set(sys.modules)
""")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_data_loader_forked_after_a_reduction():
    run("""
import torch, lazyred
lazyred.set_num_threads(2)
x = torch.rand(4000, 3)
expected = lazyred.cdist(x, x).sum(1)

def collate(_):
    return lazyred.cdist(x, x).sum(1), lazyred.cdist(x, x, 1).argmin(1)

loader = torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=collate,
                                     multiprocessing_context="fork")
for total, nearest in loader:
    assert torch.equal(total, expected) and torch.equal(nearest[:, 0], torch.arange(4000))
""")


def test_memory_is_flat_over_thousands_of_calls():
    run("""
import gc, sys, numpy as np, lazyred
x = np.ones((20, 3))

def calls(count):
    for number in range(count):
        (lazyred.cdist(x, x + number) * (number + 0.5)).sum(1)
    gc.collect()
    # The interpreter remembers the names of up to 4,096 attributes that were looked up.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return sys.getallocatedblocks()

before = calls(500)
assert calls(5000) - before < 100
""")
