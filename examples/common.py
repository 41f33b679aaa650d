"""What the examples share: their command line, and how they report a check."""

import argparse
import sys
from pathlib import Path

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def arguments(description, draws=False):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--small", action="store_true", help="a quick run, on little data")
    if draws:
        parser.add_argument("--picture", type=Path, metavar="PATH", help="save a picture there")
    return parser.parse_args()


def relative_error(result, reference):
    return ((result.double() - reference).norm() / reference.norm()).item()


def check(what, value, at_most):
    """Prints the value, and ends the program if it is too large or NaN."""
    passed = value <= at_most
    print(f"  {'ok' if passed else 'FAILED'}  {what}: {value:.2g} (at most {at_most:g})")
    if not passed:
        sys.exit(1)
