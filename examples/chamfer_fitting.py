"""A closed curve is fitted to a noisy cloud, by gradient descent on the Chamfer distance.

The loss takes the `min` of one lazy matrix over each of its axes. Its gradient passes through the
nearest pairs alone, and on to the curve's Fourier coefficients.
"""

import math

import drawing
import torch
from common import DEVICE, arguments, check, relative_error

from lazyred import Vi, Vj

HARMONICS, NOISE = 12, 0.015


def chamfer(x, y):
    distances = Vi(x).sqdist(Vj(y))
    return distances.min(dim=1).mean() + distances.min(dim=0).mean()


def dense_chamfer(x, y):
    distances = torch.cdist(x, y).square()
    return distances.amin(dim=1).mean() + distances.amin(dim=0).mean()


def curve(coefficients, count):
    """Points whose distance from the origin is a Fourier series in their angle."""
    angle = torch.linspace(0, 2 * math.pi, count).to(coefficients)[:, None]
    phases = angle * torch.arange(HARMONICS).to(coefficients)
    radius = torch.cat([phases.cos(), phases.sin()], 1) @ coefficients
    return radius[:, None] * torch.cat([angle.cos(), angle.sin()], 1)


def noisy_flower(count):
    angle = 2 * math.pi * torch.rand(count, 1)
    radius = 0.72 + 0.25 * (5 * angle).sin() - 0.05 * (10 * angle).cos() + 0.05 * (2 * angle).sin()
    outline = radius * torch.cat([angle.cos(), angle.sin()], 1)
    return (outline + NOISE * torch.randn(count, 2)).to(DEVICE)


def check_loss(coefficients, cloud):
    results = []
    for distance, dtype in ((chamfer, torch.float32), (dense_chamfer, torch.float64)):
        loss = distance(curve(coefficients.to(dtype), 2000), cloud.to(dtype))
        results.append((loss, *torch.autograd.grad(loss, coefficients)))
    for name, result, reference in zip(("loss", "gradient"), *results, strict=True):
        check(f"first {name}, relative to dense float64", relative_error(result, reference), 1e-3)


def draw(snapshots, cloud, path):
    titles = [f"step {step}: loss {loss:.1e}" for step, (loss, _) in snapshots.items()]
    figure, row = drawing.panels(titles, height=3.5, limits=(-1.1, 1.1, -1.05, 1.15))
    for axes, (_, points) in zip(row, snapshots.values(), strict=True):
        drawing.dots(axes, cloud, size=2, color=drawing.GREY)
        axes.plot(*points.cpu().numpy().T, color=drawing.BLUE, linewidth=2)
    drawing.save(figure, path)


if __name__ == "__main__":
    options = arguments(__doc__, draws=True)
    torch.manual_seed(0)
    samples, cloud = (500, noisy_flower(1000)) if options.small else (5000, noisy_flower(20_000))
    coefficients = torch.zeros(2 * HARMONICS, device=DEVICE)
    coefficients[0] = 0.35  # A small circle.
    coefficients.requires_grad_()

    print(f"A curve of {samples:,} points is fitted to a cloud of {len(cloud):,}")
    check_loss(coefficients, cloud)

    optimiser, snapshots = torch.optim.SGD([coefficients], lr=0.08, momentum=0.6), {}
    for step in range(101):
        points = curve(coefficients, samples)
        loss = chamfer(points, cloud)
        if step in (0, 3, 10, 100):
            snapshots[step] = loss.item(), points.detach()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    check("last loss, in units of the noise's variance", loss.item() / NOISE**2, 2)
    if options.picture:
        draw(snapshots, cloud, options.picture)
