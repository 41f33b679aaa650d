"""The algebra of `LogSumExp`, for a scan, which looks at the state after every element."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import NamedTuple

from lazyred_codegen.kernel.values import Value
from lazyred_codegen.reducers.sums import LogSumExp


class Prefix(NamedTuple):
    """The number exp(shift) * total."""

    shift: Value
    total: Sequence[Value]
    """One part if it is real, two if it is complex."""

    @property
    def values(self) -> list[Value]:
        return [self.shift, *self.total]


@dataclass(frozen=True)
class PrefixLogSumExp(LogSumExp):
    """Here a shift may be +inf, so that one infinite term keeps its phase, as in torch."""

    def exp(self, x: Value) -> Value:
        return self._exp(x)

    def term(self, exponent: Value, weight: Sequence[Value]) -> Prefix:
        """weight * exp(exponent), with no exponential to compute."""
        builder = exponent.builder
        size = builder.select(exponent.is_nan(), exponent, (exponent > -inf).to(self.dtype))
        return Prefix(builder.maximum(exponent, -self._largest), [size * part for part in weight])

    def join(self, earlier: Prefix, later: Prefix) -> Prefix:
        builder = earlier.shift.builder
        both_infinite = earlier.shift.equals(inf) & later.shift.equals(inf)
        total = []
        for a, b in zip(earlier.total, later.total, strict=True):
            part, shift = self.combine((a, earlier.shift), (b, later.shift))
            total.append(builder.select(both_infinite, _infinite(a) + _infinite(b), part))
        if len(total) == 2:
            # Infinities that cancel in one part leave inf + NaN i, and then nothing but NaN.
            is_lost = earlier.total[0].is_nan() | earlier.total[1].is_nan()
            total = [builder.select(is_lost, nan, part) for part in total]
        return Prefix(shift, total)

    def is_empty(self, prefix: Prefix) -> Value:
        """Whether every exponent so far was -inf."""
        return prefix.shift.equals(-self._largest) & prefix.total[0].equals(0)

    def logarithm(self, prefix: Prefix) -> list[Value]:
        builder, (shift, total) = prefix.shift.builder, prefix
        if len(total) == 1:
            return [shift + builder.apply("log", total[0])]
        re, im = total
        size = builder.fma(builder.apply("log", builder.fma(re, re, im * im)), 0.5, shift)
        is_infinite = abs(re).equals(inf) | abs(im).equals(inf)
        return [builder.select(is_infinite, inf, size), builder.apply("atan2", im, re)]


def _infinite(part: Value) -> Value:
    """A part of exp(inf) * total: a real infinity stays real."""
    return part.builder.select(part.equals(0), part, part * inf)
