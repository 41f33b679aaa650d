"""Kernels are compiled once, whatever the constants, wide widths, sizes and processes."""

import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

import lazyred
from lazyred import Vi, Vj, cdist
from lazyred.runtime import cache, cpu, llvm
from lazyred_codegen.cpu.machine import Cpu
from tests.support.dense import assert_equal, clouds, lattice, squared_distances
from tests.support.programs import run
from tests.support.targets import numpy

PROGRAM = """
import sys, numpy as np, lazyred
rows, columns, width, scale = map(eval, sys.argv[1:])
x, y = (np.random.default_rng(n).random((n, width)) for n in (rows, columns))
total = (-lazyred.Vi(x).sqdist(lazyred.Vj(y)) / scale).exp().sum(1)
assert np.allclose(total[:, 0], np.exp(-((x[:, None] - y) ** 2).sum(-1) / scale).sum(1))
print(lazyred.cache_info().compiled, lazyred.cache_info().loaded)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZYRED_CACHE_DIR", str(tmp_path / "kernels"))
    cache.forget()
    yield tmp_path / "kernels"
    cache.forget()


def start(*arguments):
    command = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def compiled_and_loaded(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return tuple(map(int, output.split()))


def test_a_second_process_compiles_nothing(folder):
    assert compiled_and_loaded(start(205, 204, 300, 50.0)) == (1, 0)
    assert compiled_and_loaded(start(205, 204, 300, 50.0)) == (0, 1)
    assert compiled_and_loaded(start(170, 99, 17, 7)) == (0, 1)


def test_eight_processes_on_one_cold_cache(folder):
    counts = [compiled_and_loaded(process) for process in [start(40, 50, 3, 2) for _ in range(8)]]
    assert {sum(count) for count in counts} == {1}
    assert len(list(folder.rglob("*.*"))) == 1


def test_a_truncated_entry_is_rebuilt(folder):
    compiled_and_loaded(start(40, 50, 3, 2))
    (entry,) = folder.rglob("*.*")
    os.truncate(entry, entry.stat().st_size // 2)
    assert compiled_and_loaded(start(40, 50, 3, 2)) == (1, 0)
    assert compiled_and_loaded(start(40, 50, 3, 2)) == (0, 1)


TWO_KERNELS = """
import numpy as np, lazyred
x = np.arange(12.0).reshape(4, 3)
for p in (1, 2, 1, 2):
    assert lazyred.cdist(x, x, p).argmin(1).ravel().tolist() == [0, 1, 2, 3]
assert lazyred.cache_info().compiled == 2
"""


def test_an_unusable_folder_gives_one_warning_and_then_memory_serves(tmp_path):
    (tmp_path / "file").write_text("kept")
    errors = run(TWO_KERNELS, LAZYRED_CACHE_DIR=str(tmp_path / "file"), PYTHONWARNINGS="always")
    assert errors.count("Warning:") == 1
    assert (tmp_path / "file").read_text() == "kept"


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_a_full_disk_gives_one_warning_and_leaves_no_part(folder):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    assert run(full + TWO_KERNELS, PYTHONDONTWRITEBYTECODE="1").count("Warning:") == 1
    assert not list(folder.rglob("*.*"))


def test_the_library_is_silent(folder):
    assert run(TWO_KERNELS, PYTHONWARNINGS="always") == ""


def test_deleting_the_folder_while_it_is_in_use(folder):
    points = lattice(5, 6, 3)
    for _ in range(2):
        assert_equal(Vi(points[0]).sqdist(Vj(points[1])).dense(), squared_distances(*points))
        shutil.rmtree(folder)
        assert_equal(Vi(points[0]).sqdist(Vj(points[1])).dense(), squared_distances(*points))
        cache.forget()


def test_different_processors_share_a_folder_but_no_kernel(folder, monkeypatch):
    host, points = llvm.host(), lattice(5, 6, 3)
    # The same source for both: only the key can tell their code apart.
    plain = Cpu(host.triple, "generic", host.features)
    counts = []
    for machine in (host, plain, host, plain):
        monkeypatch.setattr(cpu, "executor", partial(cpu.CpuExecutor, machine))
        cache.forget()
        before = lazyred.cache_info().compiled
        assert_equal(Vi(points[0]).sqdist(Vj(points[1])).dense(), squared_distances(*points))
        counts.append(lazyred.cache_info().compiled - before)
    assert counts == [1, 1, 0, 0]


def test_cache_info_and_clear_cache(folder):
    formula, before = cdist(*clouds(5, 6, 3)), lazyred.cache_info()
    assert (before.path, before.bytes) == (folder, 0)
    for _ in range(2):
        formula.sum(1)
        assert lazyred.cache_info().compiled == before.compiled + 1
    assert lazyred.cache_info().bytes > 1000
    lazyred.clear_cache()
    assert lazyred.cache_info().bytes == 0
    formula.sum(1)
    assert lazyred.cache_info()[:2] == (before.compiled + 2, before.loaded)


@pytest.mark.parametrize("width", [3, 40])
def test_compile_fills_the_cache_for_every_size_class(folder, target, width):
    def nearest(points):
        x, y = map(target.array, points)
        return (Vi(x).sqdist(Vj(y)) + Vi(x).sqnorm2() * 0).argmin(1, call=False)

    from lazyred.runtime import cuda

    name = "cpu" if target.is_cpu else cuda.executor(0).gpu.architecture
    kernels = nearest(lattice(2, 2, width)).compile(name)
    assert len(kernels) == (3 if width == 3 else 4 if target.is_cpu else 8)
    assert all(isinstance(k.source, str) and isinstance(k.binary, bytes) for k in kernels)
    compiled = lazyred.cache_info().compiled
    cache.forget()
    for rows, columns in [(1, 1500), (20, 20), (1600, 5)]:
        points = lattice(rows, columns, width)
        assert_equal(nearest(points)()[:, 0], squared_distances(*points).argmin(1))
    assert lazyred.cache_info().compiled == compiled


def test_an_uncalled_reduction_reads_its_arrays_when_called(target):
    x, y = map(target.array, lattice(5, 6, 2))
    pending = Vi(x).sqdist(Vj(y)).sum(1, call=False)
    x += 1
    assert_equal(pending()[:, 0], squared_distances(numpy(x), numpy(y)).sum(1))
