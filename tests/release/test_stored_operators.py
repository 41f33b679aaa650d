"""Exported programs call torch's operators with texts. Those of every release give the same result.

Each file holds a list of calls, as a release made them: an operator's name, its arguments, and its
result. There is one for each kind of pass, procedure and scan.
"""

import gzip
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import lazyred.torch  # noqa: F401 (it registers the operators)
from tests.support.dense import assert_close
from tests.support.targets import numpy

FILES = sorted((Path(__file__).parent / "stored").glob("operators.*.pt.gz"))


def check(path, device):
    """They were recorded on the CPU. A program that is moved takes only its tensors along."""
    with gzip.open(path) as file:
        calls = torch.load(file, weights_only=True)
    assert {name for name, *_ in calls} == {"run", "scan", "solve"}
    for name, arguments, expected in calls:
        moved = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), arguments)
        if not moved[1]:
            moved[5] = torch.device(device)  # No array tells.
        found = getattr(torch.ops.lazyred, name)(*moved)
        for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
            assert (ours.device, ours.dtype) == (torch.device(device), theirs.dtype)
            assert_close(ours, numpy(theirs), 2e-5)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_stored_calls(path):
    check(path, "cpu")


def test_stored_calls_follow_their_arrays_to_a_gpu(torch_device_target):
    check(FILES[-1], "cuda:0")
