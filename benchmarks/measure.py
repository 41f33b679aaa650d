"""Checks each contender's result, then times it."""

import ctypes
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch


@dataclass
class Workload:
    name: str
    contenders: dict[str, Callable]
    """The first is lazyred."""
    error: Callable
    """Of a contender's result, against float64."""
    tolerance: float = 1e-4
    goals: dict[str, float] = field(default_factory=dict)
    """The least speed-up over a peer, or over the "fastest" one."""
    operations: float = 0
    """Vector-lane instructions that the formula needs at the least."""
    bytes_moved: float = 0
    beside: tuple[str, ...] = ()
    """Contenders that are shown, but do not count as the fastest peer."""
    with_memory: bool = False


def seconds(function, device, budget=1.0):
    """The least of as many calls as fit the budget: other load only ever adds time."""
    times = []
    while not times or (sum(times) < budget and len(times) < 2000):
        start = time.perf_counter()
        function()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(function, device):
    """What a call adds to the memory in use, at its peak. On the CPU this needs glibc."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before

    def resident(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's own high-water mark.
    before = resident("VmRSS")
    function()
    return resident("VmHWM") - before


def duration(value):
    if value < 1e-3:
        return f"{value * 1e6:.0f} us"
    return f"{value * 1e3:.3g} ms" if value < 1 else f"{value:.3g} s"


def run(workload, device, limits):
    """Prints one workload's lines, and returns its times and whether every goal was met."""
    print(f"\n{workload.name}", flush=True)
    times = {}
    for name, function in workload.contenders.items():
        try:
            error = float(workload.error(function()))
        except Exception as failure:
            if name == "lazyred":
                raise
            print(f"  {name:16} failed: {str(failure).splitlines()[0][:70]}")
            continue
        is_right = error <= workload.tolerance
        if name == "lazyred" and not is_right:
            raise SystemExit(f"lazyred is off by {error:.1e}")
        times[name] = seconds(function, device, 2.0 if device == "cpu" else 0.2)
        if name == "lazyred":
            least = limits.least_seconds(workload)
            remark = f"{least / times[name]:.0%} of the machine's limit" if least else ""
        else:
            remark = f"{times[name] / times['lazyred']:.3g}x"
            remark += "" if is_right else f", but off by {error:.0e}"
        if workload.with_memory and (device == "cuda" or sys.platform == "linux"):
            remark = f"{peak_bytes(function, device) / 1e6:5.0f} MB  {remark}"
        print(f"  {name:16} {duration(times[name]):>10}  {remark}", flush=True)
    return times, _report_goals(workload, times)


def _report_goals(workload, times):
    peers = {n: t for n, t in times.items() if n != "lazyred" and n not in workload.beside}
    peers["fastest"] = min(peers.values(), default=None)
    met = True
    for peer, goal in workload.goals.items():
        if peers.get(peer):
            ratio = peers[peer] / times["lazyred"]
            met &= ratio >= goal
            print(f"  goal: {goal:g}x {peer}; {ratio:.3g}x, {'met' if ratio >= goal else 'MISSED'}")
    return met
