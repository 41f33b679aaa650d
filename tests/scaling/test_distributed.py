"""DTensors on 2 and 3 real processes. Each group starts once, and runs all of `rank_checks`."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("torch", minversion="2.5", reason="DTensor is public from torch 2.5 on")

from tests.support.manual import ROOT
from tests.support.rank_checks import CHECKS

ON_LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
}


def run(*arguments, count=1):
    """Several copies are each told their rank and the count."""
    processes = [
        subprocess.Popen(
            [sys.executable, *arguments, *([str(rank), str(count)] if count > 1 else [])],
            cwd=ROOT,
            env=os.environ | ON_LOOPBACK,
        )
        for rank in range(count)
    ]
    try:
        assert [process.wait(180) for process in processes] == [0] * count
    finally:
        for process in processes:
            process.terminate()


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_agree_with_one_process(count, tmp_path):
    """One test for all checks, or each worker of a parallel run would start its own group."""
    run("-m", "tests.support.rank_checks", str(tmp_path), count=count)
    outcomes = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(count)]
    failures = [
        f"{name}, on rank {rank}:\n{outcome}"
        for rank, checks in enumerate(outcomes)
        for name, outcome in checks.items()
        if outcome != "passed"
    ]
    assert not failures, "\n".join(failures)
    for rank, checks in enumerate(outcomes):
        assert list(checks) == list(CHECKS)[: -1 if rank == 1 else None]


def test_the_example_under_torchrun(capfd):
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    example = "examples/sharded_knn.py", "--small"
    run("-m", "torch.distributed.run", *rendezvous, "--nproc-per-node=2", *example)
    assert capfd.readouterr().out.count("  ok  ") == 4
