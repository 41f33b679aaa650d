"""All of a pass but its arrays, numbers and sizes, as JSON. Exported programs hold this text.

A name in it keeps its meaning in every later release, or is migrated when the text is read.
"""

import json
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lazyred.algorithms.best_pairs import best_pairs
from lazyred.algorithms.quantiles.reductions import PROCEDURES, Asked
from lazyred.engines.base import Procedure
from lazyred.engines.pruning import Pruning
from lazyred.passes import Kind, kinds
from lazyred_codegen.formula.listing import FORMAT_VERSION, Listing, upgraded

VERSION = 1

_PROCEDURES: dict[str, Any] = {"best pairs": best_pairs, **PROCEDURES}
_KINDS = {
    "values": kinds.VALUES,
    "listed": kinds.LISTED,
    "sum": kinds.SUM,
    "prod": kinds.PRODUCT,
    "logsumexp": kinds.LOGSUMEXP,
    "softmax": kinds.SOFTMAX,
    "min": kinds.MIN,
    "max": kinds.MAX,
    "Kmin": kinds.KMIN,
    "Kmax": kinds.KMAX,
}


class Settings(NamedTuple):
    """The options of a call that reach its passes."""

    fast_math: bool
    pruning: Pruning
    runs_on: int | None
    """None is where the arrays are, which may be elsewhere when a program is loaded."""


class Described(NamedTuple):
    kind: Kind
    listing: Listing
    axis: int
    K: int
    settings: Settings
    procedure: Procedure | None = None
    """If given, it runs on the formula, in place of a pass."""


def _name(table: dict[str, Any], thing: Any, what: str) -> str:
    if thing not in table.values():
        raise NotImplementedError(f"a traced graph cannot hold a lazyred {what}")
    return next(name for name, known in table.items() if known is thing)


def _plain(setting: Any) -> Any:
    if isinstance(setting, Kind):
        return {"kind": _name(_KINDS, setting, setting.name)}
    if isinstance(setting, Asked):
        return {
            "q": setting.fractions.tolist(),
            "method": setting.method,
            "skip_nan": setting.skip_nan,
        }
    return setting


def _setting(plain: Any) -> Any:
    if not isinstance(plain, dict):
        return plain
    return (
        _KINDS[plain["kind"]]
        if "kind" in plain
        else Asked(np.array(plain["q"]), plain["method"], plain["skip_nan"])
    )


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def written(described: Described) -> str:
    kind, listing, axis, K, (fast_math, pruning, runs_on), procedure = described
    fields = {
        "version": VERSION,
        "listing_version": FORMAT_VERSION,
        "listing": listing,
        "kind": _name(_KINDS, kind, kind.name),
        "axis": axis,
        "K": K,
        "fast_math": fast_math,
        "prune": pruning.mode,
        "tolerance": pruning.tolerance,
        "runs_on": runs_on,
    }
    if procedure is not None:
        fields["procedure"] = _name(_PROCEDURES, procedure.function, "list of pairs")
        fields["settings"] = [*map(_plain, procedure.settings)]
    # A symbolic width becomes the number that it is now.
    return json.dumps(fields, separators=(",", ":"), default=int)


@lru_cache(512)
def read(text: str) -> Described:
    fields = json.loads(text)
    if fields["version"] > VERSION:
        raise ValueError(
            f"this program was exported with a newer lazyred, in format {fields['version']}, and "
            f"this one reads up to format {VERSION}: upgrade lazyred"
        )
    listing = upgraded(Listing(*_tuples(fields["listing"])), fields["listing_version"])
    settings = Settings(
        fields["fast_math"], Pruning(fields["prune"], fields["tolerance"]), fields["runs_on"]
    )
    procedure = None
    if "procedure" in fields:
        procedure = Procedure(
            _PROCEDURES[fields["procedure"]], tuple(map(_setting, fields["settings"]))
        )
    return Described(
        _KINDS[fields["kind"]], listing, fields["axis"], fields["K"], settings, procedure
    )
