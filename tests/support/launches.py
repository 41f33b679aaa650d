"""For tests of what must be refused before any kernel runs."""

import pytest

from lazyred.algorithms.quantiles import ordinals
from lazyred.runtime.placement import Placement


def forbid_launches(monkeypatch):
    monkeypatch.setattr(Placement, "run", lambda *_, **__: pytest.fail("a kernel ran"))


def never_in_lines(monkeypatch, always_kept=ordinals.ALWAYS_KEPT):
    """Sends quantiles the way of groups that are too long to hold."""
    monkeypatch.setattr(ordinals, "_fits_in_lines", lambda *_: False)
    monkeypatch.setattr(ordinals, "ALWAYS_KEPT", always_kept)
