"""Nearest neighbours in a 4 GB file, with a progress bar and little memory of our own.

The file is mapped, not loaded: lazyred reads it a block at a time, and its pages are the system's
to drop. The queries are noisy copies of known points, which they must find again.
"""

import re
import tempfile
import threading
from pathlib import Path

import numpy as np
from common import arguments, check

import lazyred

WIDTH, QUERIES, WRITTEN_AT_ONCE = 128, 256, 50_000


def write_points(path, count):
    generator = np.random.default_rng(0)
    with path.open("wb") as file:
        for _ in range(count // WRITTEN_AT_ONCE):
            generator.random((WRITTEN_AT_ONCE, WIDTH), "float32").tofile(file)
    return np.memmap(path, "float32", "r").reshape(-1, WIDTH)


def watch_private_memory(readings, finished):
    """Linux tells it apart from mapped pages."""
    status = Path("/proc/self/status")
    while status.exists() and not finished.is_set():
        readings.append(int(re.search(r"RssAnon:\s+(\d+)", status.read_text())[1]) / 1024)
        finished.wait(0.005)


def main():
    count = 100_000 if arguments(__doc__).small else 8_400_000
    with tempfile.TemporaryDirectory() as folder:
        points = write_points(Path(folder, "points"), count)
        generator = np.random.default_rng(1)
        originals = generator.integers(count, size=QUERIES)
        queries = points[originals] + generator.normal(0, 0.05, (QUERIES, WIDTH)).astype("float32")

        readings, finished = [], threading.Event()
        threading.Thread(
            target=watch_private_memory, args=(readings, finished), daemon=True
        ).start()
        neighbours = lazyred.cdist(queries, points).argKmin(10, dim=1, progress=True)
        finished.set()
        print(f"{count:,} points in a file of {points.nbytes / 1e9:.2f} GB")
        del points

    check("queries that missed their original", (neighbours[:, 0] != originals).sum(), at_most=0)
    if readings:
        print(f"private memory: {readings[0]:.0f} MB before, {max(readings):.0f} MB at the peak")
        check("its growth, in MB", max(readings) - readings[0], at_most=100)


if __name__ == "__main__":
    main()
