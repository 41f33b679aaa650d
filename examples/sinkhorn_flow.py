"""A disc of points flows into a spiral, down the gradient of a Sinkhorn divergence.

Sinkhorn's algorithm is a loop of `logsumexp` reductions over a matrix of costs that is never
stored. The temperature falls at each step and recompiles nothing. Autograd gives the velocity.
"""

import math

import drawing
import torch
from common import DEVICE, arguments, check, relative_error

from lazyred import Vi, Vj

TEMPERATURES = torch.logspace(0, -3.7, 30).tolist()


def softmin(temperature, x, y, potential):
    """For each x, a smooth minimum over y of the cost less y's potential."""
    cost = Vi(x).sqdist(Vj(y)) / 2
    exponent = (Vj(potential) - cost) / temperature
    return -temperature * (exponent.logsumexp(dim=1) - math.log(len(y)))


def dense_softmin(temperature, x, y, potential):
    exponent = (potential.T - (x[:, None] - y[None]).square().sum(-1) / 2) / temperature
    return -temperature * (exponent.logsumexp(dim=1, keepdim=True) - math.log(len(y)))


def transport_potential(x, y, softmin):
    """At each x. Only the last step needs a gradient, since the potentials are optimal."""
    f, g = torch.zeros_like(x[:, :1]), torch.zeros_like(y[:, :1])
    with torch.no_grad():
        for t in TEMPERATURES:
            f, g = (f + softmin(t, x, y, g)) / 2, (g + softmin(t, y, x, f)) / 2
    return softmin(TEMPERATURES[-1], x, y.detach(), g)


def velocity(x, y, softmin=softmin):
    """Towards y, and away from x itself, which undoes the blur of the temperature."""
    x = x.detach().requires_grad_()
    energy = transport_potential(x, y, softmin) - transport_potential(x, x, softmin)
    return -torch.autograd.grad(energy.sum(), x)[0]


def polar(radius, angle):
    return torch.stack([radius * angle.cos(), radius * angle.sin()], 1).to(DEVICE)


def draw(snapshots, target, hues, path):
    titles = [f"step {step}" if step else "start" for step in snapshots]
    figure, row = drawing.panels(titles, height=3.2, limits=(-0.9, 1.12, -1.02, 0.78))
    for axes, points in zip(row, snapshots.values(), strict=True):
        drawing.dots(axes, target, color=drawing.GREY)
        drawing.dots(axes, points, c=hues, cmap="turbo")
    drawing.save(figure, path)


if __name__ == "__main__":
    options = arguments(__doc__, draws=True)
    torch.manual_seed(0)
    count = 300 if options.small else 6000
    hues, along = torch.rand(count), torch.rand(count).sqrt()
    x = polar(0.45 * torch.rand(count).sqrt(), 2 * math.pi * hues)
    y = polar(along + 0.025 * torch.randn(count), 4 * math.pi * along)

    print(f"{count:,} points flow towards {count:,} others")
    few_x, few_y = x[:500], y[:500]
    reference = velocity(few_x.double(), few_y.double(), dense_softmin)
    error = relative_error(velocity(few_x, few_y), reference)
    check(f"velocity of {len(few_x)} points, relative to dense float64", error, 1e-3)

    snapshots, speeds = {0: x}, []
    for step in range(1, 21):
        move = velocity(x, y)
        x = x + 0.4 * move
        speeds.append(move.norm(dim=1).mean())
        if step in (1, 3, 20):
            snapshots[step] = x
    check("mean speed at the end, relative to the start", speeds[-1] / speeds[0], 0.05)
    if options.picture:
        draw(snapshots, y, hues, options.picture)
