"""Elementary functions on SIMD vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lazyred_codegen.kernel.values import Value

if TYPE_CHECKING:
    from lazyred_codegen.cpu.llvm import LlvmBuilder


def emit_function(builder: LlvmBuilder, name: str, values: Sequence[Value]) -> Value:
    """The function `name` of varying `values`."""
    name = name.removeprefix("approximate_")
    if name == "rsqrt":
        return 1.0 / builder.apply("sqrt", values[0])

    def each_lane(*inputs: Value) -> Value:
        inner = inputs[0].builder
        assert isinstance(inner, type(builder))
        dtype = inputs[0].dtype
        results = inner.local_array(dtype, inner.lanes)
        for lane in range(inner.lanes):
            arguments = [inner.typed(inner.lane(value, lane)) for value in inputs]
            symbol = name + "f" * (dtype == "float32")
            call = inner.external(symbol, inner.type_of(dtype, False), arguments)
            results[lane] = inner.value(call, dtype, False)
        return results.across_lanes()[0]

    return builder.subroutine(name, each_lane, values, inline=False)
