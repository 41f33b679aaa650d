"""Chooses whether a pass goes through the filter of wide vectors, and runs it so."""

from functools import partial

from lazyred.runtime.cache import Memo
from lazyred.runtime.executor import Compiler
from lazyred.runtime.filtering import probes
from lazyred.runtime.filtering.searches import Searcher
from lazyred.runtime.routines import Call
from lazyred_codegen.computation import Computation
from lazyred_codegen.filtering.routines import Filter
from lazyred_codegen.filtering.subjects import subject_of

LEAST_SAVING = 0.15
"""Of the usual kernel's time, if the codes prove all they can."""
MOST_RISK = 0.1
"""Likewise, what may be lost in finding that they do not."""

_filters: Memo[Filter | str] = Memo(512)


def _new_filter(computation: Computation, compiler: Compiler) -> Filter | str:
    if computation.signature.is_sparse:
        return "it has ranges"
    if isinstance(subject := subject_of(computation), str):
        return subject
    if compiler.multiplier is None:
        return "this processor does not multiply 8-bit integers"
    return Filter(computation, subject, compiler.multiplier, compiler.target)


def filter_for(computation: Computation, compiler: Compiler) -> Filter | str:
    """Or else why there is none, at any size."""
    key = (computation, compiler.kind, compiler.multiplier)
    return _filters.get(key, partial(_new_filter, computation, compiler))


def searcher_for(call: Call, is_forced: bool) -> Searcher | str:
    """Or else why the filter does not apply, or is unlikely to pay."""
    found = filter_for(call.computation, call.placement.executor.compiler)
    if isinstance(found, str):
        return found
    searcher = Searcher(call, found)
    if not is_forced and (searcher.spare < LEAST_SAVING or searcher.risk > MOST_RISK):
        return "too few points"
    return probes.obstacle(call.placement, found.multiplier) or searcher
