"""A reduction that is ready to run."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict, Unpack

from lazyred import progress_bars
from lazyred.arrays import Array
from lazyred.engine import Engine, Rehearsal, placement
from lazyred.operands import Frame
from lazyred.operands.outputs import check_out
from lazyred.operands.scalars import as_integer
from lazyred.runtime.cache import Kernel
from lazyred.runtime.dispatch import compiler_for
from lazyred.runtime.placement import Placement
from lazyred.sparse.ranges import Ranges
from lazyred.streaming import StreamingEngine
from lazyred_codegen.formula.graph import COLUMN, ROW


class Options(TypedDict, total=False):
    backend: str
    """ "auto" runs where the arrays are. "CPU" and "GPU" send them there and the result back."""
    device_id: int
    """The GPU for host arrays with backend="GPU"."""
    use_fast_math: bool
    out: Array
    """An array of the result's shape and dtype, which is filled and returned."""
    ranges: Any
    """Confines the reduction to some blocks of pairs, in place of the formula's own `ranges`."""
    scratch_bytes: int
    """The most input that one block may hold, when a file or host arrays for a GPU are streamed."""
    progress: bool
    sum_scheme: str
    """This and the next three are KeOps's. They are checked, and change nothing: see `Sum`."""
    dtype_acc: str
    use_double_acc: bool
    enable_chunks: bool


_OPTION_NAMES = frozenset(Options.__annotations__)
_WORTH_STREAMING = 1 << 16
"""Points. Smaller calls on the CPU are spared the search for mapped files."""
_CHOICES = {
    "sum_scheme": ("auto", "direct_sum", "block_sum", "kahan_scheme"),
    "dtype_acc": ("auto", "float16", "float32", "float64"),
}


def _checked(options: Options) -> Options:
    if not _OPTION_NAMES.issuperset(options):
        unknown = ", ".join(sorted(set(options) - _OPTION_NAMES))
        known = ", ".join(sorted(_OPTION_NAMES | ({"call"} - options.keys())))
        raise TypeError(f"unknown option {unknown}: there are {known}")
    for name, choices in _CHOICES.items():
        if options.get(name, "auto") not in choices:
            raise ValueError(
                f"{name} must be one of {', '.join(choices)}, not {options.get(name)!r}"
            )
    if as_integer("scratch_bytes", options.get("scratch_bytes", 1)) < 1:
        raise ValueError(f"scratch_bytes must be positive, not {options['scratch_bytes']}")
    if options.get("use_double_acc") and options.get("dtype_acc", "auto") != "auto":
        raise ValueError("give dtype_acc or use_double_acc, not both")
    return options


def _reshape(
    procedure: Callable[..., Array], shape: tuple[int, ...], engine: Engine, **changes: Any
) -> Array:
    result = procedure(engine, **changes)
    return result.reshape((*result.shape[:-2], *shape))


class Reduction:
    """What a reduction returns with `call=False`. Calling it reads the arrays as they are then."""

    def __init__(
        self, procedure: Callable[..., Any], frame: Frame, dtype: str | None, options: Options
    ) -> None:
        if frame.library is not None and frame.library.is_distributed:
            procedure, library = frame.library.spread(procedure, frame)
            frame = frame._replace(library=library)
        self._procedure = procedure
        self._frame = frame
        self._dtype = dtype
        self._options = _checked(options) if options else options

    def _evaluate(self, engine: Engine, options: Options) -> Any:
        if (ranges := options.get("ranges")) is None:
            result = self._procedure(engine)
        else:
            result = self._procedure(engine, frame=self._frame._replace(ranges=Ranges.of(ranges)))
        if self._dtype not in ("float16", "bfloat16"):
            return result

        def narrowed(array: Array) -> Array:
            is_value = engine.library.describe(array)[0] == "float32"
            return engine.library.cast(array, self._dtype or "") if is_value else array

        return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

    def _engine(self, where: Placement, fast_math: bool, options: Options) -> Engine:
        bar, scratch = progress_bars.settings.get(), options.get("scratch_bytes")
        if "progress" in options:
            bar = (bar or {}) if options["progress"] else None
        is_large = self._frame.length(ROW) + self._frame.length(COLUMN) >= _WORTH_STREAMING
        if bar is not None or scratch or is_large or where.home != where.runs_on:
            return StreamingEngine(where, fast_math, scratch, bar)
        return Engine(where, fast_math)

    def __call__(self, **overrides: Unpack[Options]) -> Any:
        options = self._options | _checked(overrides) if overrides else self._options
        where = placement(self._frame, options.get("backend", "auto"), options.get("device_id", -1))
        fast_math, out = bool(options.get("use_fast_math", True)), options.get("out")
        if out is None:
            return self._evaluate(self._engine(where, fast_math, options), options)
        check_out(out, self._evaluate(Rehearsal(where, fast_math), options))
        out[...] = self._evaluate(self._engine(where, fast_math, options), options)
        return out

    def _reshaped(self, shape: tuple[int, ...]) -> "Reduction":
        """With `shape` in place of the last two axes of the result."""
        procedure = partial(_reshape, self._procedure, shape)
        return Reduction(procedure, self._frame, self._dtype, self._options)

    def compile(self, target: str) -> list[Kernel]:
        """Fills the cache for every size class. `target` is "cpu", or a GPU such as "sm_90"."""
        fast_math = bool(self._options.get("use_fast_math", True))
        rehearsal = Rehearsal(placement(self._frame), fast_math, compiler_for(target))
        self._evaluate(rehearsal, self._options)
        return list(rehearsal.kernels)
