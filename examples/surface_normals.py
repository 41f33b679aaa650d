"""The normals of a surface of a million points, from the 16 nearest neighbours of each.

The formula stands for 10^12 distances. The compiler proves that nearly all of them cannot matter,
and evaluates between one and two hundred for each point.
"""

import math
import time

import drawing
import torch
from common import DEVICE, arguments, check, relative_error

import lazyred
from lazyred import Vi, Vj

K = 16


def neighbours(points):
    return Vi(points).sqdist(Vj(points)).Kmin_argKmin(K, dim=1)


def normals(points, indices):
    """The direction in which each neighbourhood is thinnest."""
    patches = points[indices] - points[indices].mean(1, keepdim=True)
    return torch.linalg.eigh((patches.mT @ patches).cpu()).eigenvectors[..., 0].to(points.device)


def twisted_ring(u, v):
    radius = 0.7 + 0.14 * (3 * v + 5 * u).cos()
    distance = 2 + radius * v.cos()
    return torch.stack([distance * u.cos(), distance * u.sin(), radius * v.sin()], 1)


def true_normals(u, v):
    ones, zeros = torch.ones_like(u), torch.zeros_like(u)
    tangents = [torch.func.jvp(twisted_ring, (u, v), t)[1] for t in ((ones, zeros), (zeros, ones))]
    return torch.nn.functional.normalize(torch.linalg.cross(*tangents))


def draw(points, found, path):
    cos, sin = math.cos(0.95), math.sin(0.95)
    camera = points.new_tensor([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    order = (points @ camera)[:, 2].argsort()
    seen, turned = (points @ camera)[order, :2], (found @ camera)[order]
    facing = turned * turned[:, 2:].sign()
    light = (facing @ points.new_tensor([-0.4, 0.5, 0.77])).clamp(min=0)
    figure, row = drawing.panels(["the points", "their normals", "lit by them"], height=3.3)
    drawing.dots(row[0], seen[:: max(1, len(seen) // 20_000)], size=1, color=drawing.INK)
    drawing.dots(row[1], seen, size=1, c=(0.5 + facing / 2).clamp(0, 1).cpu())
    drawing.dots(row[2], seen, size=1, c=light.cpu(), cmap="copper")
    drawing.save(figure, path)


if __name__ == "__main__":
    options = arguments(__doc__, draws=True)
    torch.manual_seed(0)
    count = 20_000 if options.small else 1_000_000
    u, v = 2 * math.pi * torch.rand(2, count, device=DEVICE)
    points = twisted_ring(u, v)

    start = time.perf_counter()
    with lazyred.profile() as report:
        distances, indices = neighbours(points)
    print(f"{K} neighbours for each of {count:,} points, in {time.perf_counter() - start:.2f} s")
    print(f"  {report.pairs / count:,.0f} distances were evaluated for each point")

    exact = torch.cdist(points[:64].double(), points.double()).topk(K, largest=False)[0] ** 2
    check("distances, relative to dense float64", relative_error(distances[:64], exact), 1e-6)
    found = normals(points, indices)
    sines = torch.linalg.cross(found, true_normals(u, v)).norm(dim=1)
    check("mean angle to the true normal, in degrees", sines.asin().mean().rad2deg(), 5)
    if options.picture:
        draw(points, found, options.picture)
