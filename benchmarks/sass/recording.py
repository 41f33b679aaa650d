"""What a call would launch on an H100, found without one: the real planner, and ptxas's report."""

import re
from functools import cache
from typing import NamedTuple
from unittest import mock

from lazyred.runtime import cpu, nvrtc
from lazyred.runtime.executor import Executor, Launch, Space
from lazyred.runtime.placement import Placement
from lazyred_codegen.arithmetic import round_up
from lazyred_codegen.cuda import plans
from lazyred_codegen.cuda.launches import Grid, Launches, geometry_for, launches_for

MULTIPROCESSORS = 132
_REGISTERS, _SHARED_BYTES, _THREADS, _BLOCKS = 65536, 228 * 1024, 2048, 32
"""Of one multiprocessor."""
_RESERVED_BYTES = 1024
"""Of shared memory, for each block."""


class Module(NamedTuple):
    """A compiled source, with each entry point's resources."""

    cubin: bytes
    registers: dict[str, int]
    spilled_bytes: dict[str, int]

    def resident_blocks(self, entry, threads, shared_bytes):
        by_registers = _REGISTERS // (round_up(self.registers[entry], 8) * threads)
        by_memory = _SHARED_BYTES // (shared_bytes + _RESERVED_BYTES)
        return min(_BLOCKS, _THREADS // threads, by_registers, by_memory)


@cache
def compiled(text, architecture):
    cubin, log = nvrtc.compile_cubin(text, architecture, "--ptxas-options=-v", "-lineinfo")
    pattern = r"properties for (\w+).*?(\d+) bytes spill stores.*?Used (\d+) registers"
    reports = re.findall(pattern, log, re.S)
    registers = {entry: int(used) for entry, _, used in reports}
    return Module(cubin, registers, {entry: int(spilled) for entry, spilled, _ in reports})


class Recorded(NamedTuple):
    """One kernel's part of a call."""

    launch: Launch
    module: Module
    launches: Launches
    space: Space
    """Keeps the call's arrays alive."""

    def wave(self, grid: Grid):
        """The blocks of this launch that the card holds at once."""
        resident = self.module.resident_blocks(grid.entry, grid.threads, grid.shared_bytes)
        return MULTIPROCESSORS * resident


class _Compiler(nvrtc.CudaCompiler):
    def compile(self, source):
        return compiled(source, self.code)


class _Recorder(Executor):
    def __init__(self, architecture):
        self.compiler, self.records = _Compiler(architecture), []

    def load(self, kernel, source):
        return kernel

    def launch(self, launch, space):
        source, module = launch.launchable.source, launch.launchable.code
        shared = source.workspace_bytes if source.workspace_bytes <= plans.SHARED_BUDGET else 0
        resident = module.resident_blocks(source.entries[0], source.plan.lanes, shared)
        call = (launch.computation, launch.launchable.variant, source.plan, launch.sizes)
        geometry = geometry_for(*call, MULTIPROCESSORS * resident)
        self.records.append(Recorded(launch, module, launches_for(*call, geometry), space))


def recorded(call, architecture):
    """`call` reduces host arrays. Nothing runs, so it must not look at a result."""
    recorder = _Recorder(architecture)

    def record(placement, work, inputs, outputs, adds_to_outputs=False):
        addresses = [output.address for output in outputs]
        work(recorder, inputs, addresses, cpu.HostSpace(inputs, outputs))

    with mock.patch.object(Placement, "run", record):
        call()
    return recorder.records
