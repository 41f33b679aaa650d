"""k-means finds a palette for a photograph.

Each step gives every pixel its nearest colour with `argmin`, then averages each colour's pixels
with a masked sum over the other axis. No array of pixels by colours is ever stored.

The photograph is scikit-learn's china.jpg: some rights reserved by danielbuechele,
https://www.flickr.com/photos/danielbuechele/6061409035/, under CC BY 2.0,
https://creativecommons.org/licenses/by/2.0/.
"""

import drawing
import torch
from common import DEVICE, arguments, check, relative_error
from sklearn.datasets import load_sample_image

from lazyred import Vi, Vj

CREDIT = "Photograph: some rights reserved by danielbuechele (Flickr), CC BY 2.0. Colours reduced."


def lloyd_step(pixels, palette):
    """Each pixel's nearest colour, and the mean of each colour's pixels."""
    distances = Vi(pixels).sqdist(Vj(palette))
    labels = distances.argmin(dim=1)
    belongs = Vi(labels) == distances.j
    totals, counts = (belongs * Vi(pixels)).sum(dim=0), belongs.sum(dim=0)
    return labels[:, 0], torch.where(counts > 0, totals / counts, palette)


def k_means(pixels, colours, steps):
    palette = pixels[torch.randperm(len(pixels))[:colours]]
    for _ in range(steps):
        _, palette = lloyd_step(pixels, palette)
    return palette


def check_step(pixels, palette):
    labels, means = lloyd_step(pixels, palette)
    distances = torch.cdist(pixels.double(), palette.double())
    excess = distances.gather(1, labels[:, None]) - distances.amin(1, keepdim=True)
    check("distance to the chosen colour, beyond the least in float64", excess.max(), 1e-6)
    used = labels.unique()
    dense_means = torch.stack([pixels[labels == label].double().mean(0) for label in used])
    check("new palette, relative to dense float64", relative_error(means[used], dense_means), 1e-5)


def draw(photograph, results, path):
    distinct = len(photograph.reshape(-1, 3).unique(dim=0))
    titles = [f"{distinct:,} colours", *(f"{len(palette)} colours" for palette, _ in results)]
    figure, row = drawing.panels(titles, height=3.7)
    height, width, _ = photograph.shape
    row[0].imshow(photograph.numpy(force=True), extent=(0, width, 0, height))
    for axes, (palette, image) in zip(row[1:], results, strict=True):
        swatches = palette[palette.sum(1).argsort()][None]
        axes.imshow(image.numpy(force=True), extent=(0, width, 0, height))
        axes.imshow(swatches.numpy(force=True), extent=(0, width, -0.12 * height, -0.02 * height))
    for axes in row:
        axes.axis((0, width, -0.12 * height, height))
    figure.supxlabel(CREDIT, fontsize=9, color=drawing.INK)
    drawing.save(figure, path)


if __name__ == "__main__":
    options = arguments(__doc__, draws=True)
    torch.manual_seed(0)
    stride, steps = (8, 5) if options.small else (1, 50)
    photograph = (
        torch.tensor(load_sample_image("china.jpg"), device=DEVICE)[::stride, ::stride] / 255
    )
    pixels = photograph.reshape(-1, 3)

    results = []
    for colours in (32, 6):
        palette = k_means(pixels, colours, steps)
        quantised = palette[lloyd_step(pixels, palette)[0]]
        error = 255 * (quantised - pixels).square().mean().sqrt()
        print(f"{len(pixels):,} pixels in {colours} colours: RMS error {error:.1f} of 255")
        check_step(pixels, palette)
        results.append((palette, quantised.reshape(photograph.shape)))
    if options.picture:
        draw(photograph, results, options.picture)
