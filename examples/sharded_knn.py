"""Nearest neighbours among points that no single process holds.

    torchrun --standalone --nproc-per-node=2 examples/sharded_knn.py

Each rank makes its own shard of the queries and of the points. The formula is the one for a single
device. It uses NCCL and a GPU for each rank if torch has GPUs, and otherwise gloo. Without
torchrun it runs as one rank.
"""

import os
import time

import torch
import torch.distributed as dist
from common import DEVICE, arguments, check
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

from lazyred import LazyTensor

WIDTH, K, CHECKED = 16, 10, 50


def nearest(A, B):
    D = ((LazyTensor(A[:, None]) - LazyTensor(B[None])) ** 2).sum(-1)
    return D.Kmin_argKmin(K=K, dim=1)


def shard(count, seed):
    """Stands for reading one rank's file."""
    return torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def search(mesh, queries, points):
    rank, ranks = mesh.get_local_rank(), mesh.size()
    A = DTensor.from_local(shard(queries, seed=ranks + rank), mesh, [Shard(0)])
    B = DTensor.from_local(shard(points, seed=rank), mesh, [Shard(0)])
    start = time.perf_counter()
    values, indices = (result.to_local()[:CHECKED].cpu() for result in nearest(A, B))
    elapsed = time.perf_counter() - start
    print(
        f"Rank {rank}: {queries:,} of {len(A):,} queries among {len(B):,} points, {elapsed:.2f} s"
    )

    # The indices count through all the shards, which the check makes again one at a time.
    few = A.to_local()[:CHECKED].double()
    dense = torch.cat([torch.cdist(few, shard(points, seed).double()) for seed in range(ranks)], 1)
    exact, order = dense.square().cpu().topk(K, largest=False)
    check("distances, relative to dense float64", ((values - exact) / exact).abs().max(), 2e-6)
    check(f"neighbours that differ, of {indices.numel()}", (indices != order).sum(), 0)


if __name__ == "__main__":
    options = arguments(__doc__)
    if DEVICE == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo", **alone)
    try:
        mesh = init_device_mesh(DEVICE, (dist.get_world_size(),))
        search(mesh, *((100, 500) if options.small else (10_000, 100_000)))
    finally:
        dist.destroy_process_group()
