"""A reduction that is ready to run."""

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

from lazyred.arrays import Array, library_of
from lazyred.engine import Engine, Rehearsal, placement
from lazyred.notation.operands import Frame
from lazyred.runtime.cache import Kernel
from lazyred.runtime.dispatch import compiler_for


class Options(TypedDict, total=False):
    backend: str
    """ "auto" runs where the arrays are. "CPU" and "GPU" send them there and the result back."""
    device_id: int
    """The GPU for host arrays with backend="GPU"."""
    use_fast_math: bool
    out: Array
    """An array of the result's shape and dtype, which is filled and returned."""


_OPTION_NAMES = frozenset(Options.__annotations__)


def _checked(options: Options) -> Options:
    if not _OPTION_NAMES.issuperset(options):
        unknown = ", ".join(sorted(set(options) - _OPTION_NAMES))
        raise TypeError(
            f"unknown option {unknown}: there are call, {', '.join(sorted(_OPTION_NAMES))}"
        )
    return options


class Reduction:
    """What a reduction returns with `call=False`. Calling it reads the arrays as they are then."""

    def __init__(
        self, procedure: Callable[[Engine], Any], frame: Frame, dtype: str | None, options: Options
    ) -> None:
        self._procedure = procedure
        self._frame = frame
        self._dtype = dtype
        self._options = _checked(options)

    def _evaluate(self, engine: Engine) -> Any:
        result = self._procedure(engine)
        if self._dtype not in ("float16", "bfloat16"):
            return result

        def narrowed(array: Array) -> Array:
            is_value = engine.library.describe(array)[0] == "float32"
            return engine.library.cast(array, self._dtype or "") if is_value else array

        return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

    def __call__(self, **overrides: Unpack[Options]) -> Any:
        options = self._options | _checked(overrides) if overrides else self._options
        where = placement(self._frame, options.get("backend", "auto"), options.get("device_id", -1))
        fast_math, out = bool(options.get("use_fast_math", True)), options.get("out")
        if out is None:
            return self._evaluate(Engine(where, fast_math))
        _check_out(out, self._evaluate(Rehearsal(where, fast_math)))
        out[...] = self._evaluate(Engine(where, fast_math))
        return out

    def compile(self, target: str) -> list[Kernel]:
        """Fills the cache for every size class. `target` is "cpu", or a GPU such as "sm_90"."""
        fast_math = bool(self._options.get("use_fast_math", True))
        rehearsal = Rehearsal(placement(self._frame), fast_math, compiler_for(target))
        self._evaluate(rehearsal)
        return list(rehearsal.kernels)


def _check_out(out: Array, result: Array) -> None:
    library = library_of(result)
    if library is None:
        raise ValueError("out= holds one array, but this reduction returns two")
    if library_of(out) is not library:
        raise TypeError(f"out= must be an array of {library.name}, not {type(out).__name__}")
    (dtype, device), (wanted_dtype, wanted_device) = library.describe(out), library.describe(result)
    if dtype != wanted_dtype:
        raise TypeError(f"out= has dtype {dtype}, but the result has dtype {wanted_dtype}")
    if tuple(out.shape) != tuple(result.shape):
        raise ValueError(
            f"out= has shape {tuple(out.shape)}, but the result has {tuple(result.shape)}"
        )
    if device != wanted_device:
        raise ValueError("out= is on another device than the formula's arrays")
    if not library.is_writable(out):
        raise ValueError("out= is read-only")
