"""Functions composed from the table of operations, with KeOps's conventions.

Being formulas, they need no derivative rule and no code in a target.
"""

import math

from lazyred_codegen.dtypes import is_float
from lazyred_codegen.formula.graph import Node, components, literal, where
from lazyred_codegen.formula.graph import elementwise as call
from lazyred_codegen.formula.structure import arrange, broadcast, fold, position_of

LARGEST_UNROLLED_EXPONENT = 64


def power(x: Node, exponent: float) -> Node:
    """`x` to a literal power."""
    if exponent in (0.5, -0.5):
        return call("sqrt", x) if exponent > 0 else rsqrt(x)
    if exponent == 0:
        return ones_like(x)
    if is_float(x.dtype) and (abs(exponent) > LARGEST_UNROLLED_EXPONENT or exponent % 1):
        return call("pow", x, exponent)
    base = x if exponent > 0 else 1 / x
    result = base
    for bit in bin(int(abs(exponent)))[3:]:
        result = call("square", result) * base if bit == "1" else call("square", result)
    return result


def ones_like(x: Node) -> Node:
    return broadcast(literal(1, x.dtype), x.width)


def rsqrt(x: Node) -> Node:
    return where(x.equals(0), 0, call("rsqrt", x))


def step(x: Node) -> Node:
    return (~(x < 0)).to(x.dtype)


def sinc(x: Node) -> Node:
    return call("sinxdivx", x * math.pi)


def clamp(x: Node, low: Node | None, high: Node | None) -> Node:
    clamped = x if high is None else where(x > high, high, x)
    return clamped if low is None else where(x < low, low, clamped)


def _of_magnitudes(op: str, x: Node, divisor: Node) -> Node:
    """Unsigned, and never by 0, since x86 traps on that and on the least integer over -1."""
    return call(op, call("abs", x), where(divisor.equals(0), 1, call("abs", divisor)))


def _truncated_rest(x: Node, period: Node) -> tuple[Node, Node]:
    """The remainder with the sign of `x`, and whether `period` has the other sign."""
    if is_float(x.dtype):
        rest = call("fmod", x, period)
    else:
        size = _of_magnitudes("remainder", x, period)
        rest = where(x < 0, -size, size)
    return rest, (rest < 0) & (period > 0) | (rest > 0) & (period < 0)


def mod(x: Node, period: Node) -> Node:
    """The remainder with the sign of `period`, as Python's %. An integer modulo 0 is 0."""
    rest, is_opposed = _truncated_rest(x, period)
    return where(is_opposed, rest + period, rest)


def floor_divide(x: Node, divisor: Node) -> Node:
    """Python's //, which goes with `mod`. An integer over 0 is 0."""
    rest, is_opposed = _truncated_rest(x, divisor)
    if is_float(x.dtype):
        # Not floor(x / divisor), which rounds first: 1 // 0.1 is 9.
        whole = call("exact_divide", where(divisor.equals(0), x, x - rest), divisor)
        return call("round", where(is_opposed, whole - 1, whole))
    size = where(divisor.equals(0), 0, _of_magnitudes("quotient", x, divisor))
    return where(call("xor", x < 0, divisor < 0), -size, size) - is_opposed.to(x.dtype)


def round_to(x: Node, scale: Node) -> Node:
    """The nearest multiple of 1 / `scale`; halves go away from zero."""
    return call("exact_divide", call("round", x * scale), scale)


def dot(a: Node, b: Node) -> Node:
    return fold("sum", a * b)


def squared_norm(x: Node) -> Node:
    return fold("sum", call("square", x))


def norm(x: Node, p: float = 2) -> Node:
    if p == 2:
        return call("abs", x) if x.width == 1 else call("sqrt", squared_norm(x))
    if p == 0:
        return fold("sum", (~x.equals(0)).to(x.dtype))
    size = call("abs", x)
    if p == 1 or p == math.inf:
        return fold("sum" if p == 1 else "max", size)
    # The masks keep the gradient finite where a component, or the whole norm, is 0.
    total = fold("sum", power(size, p) if p > 1 else where(size.equals(0), 0, power(size, p)))
    return where(total.equals(0), 0, power(total, 1 / p))


def normalize(x: Node) -> Node:
    return x * rsqrt(squared_norm(x))


def arg_extreme(op: str, x: Node) -> Node:
    return position_of(fold(op, x), x)


def one_hot(x: Node, width: int) -> Node:
    nearest = call("round", x) if is_float(x.dtype) else x
    return components(width).to(x.dtype).equals(nearest).to(x.dtype)


def matrix_times_vector(matrix: Node, vector: Node) -> Node:
    rows = matrix.width // vector.width
    return fold("sum", matrix * arrange(vector, (rows, vector.width), (0, 1)), rows)


def vector_times_matrix(vector: Node, matrix: Node) -> Node:
    columns = matrix.width // vector.width
    return matrix_times_vector(arrange(matrix, (columns, vector.width), (1, columns)), vector)


def outer(a: Node, b: Node) -> Node:
    shape = (a.width, b.width)
    return arrange(a, shape, (1, 0)) * arrange(b, shape, (0, 1))


def weighted_squared_norm(x: Node, weight: Node) -> Node:
    """With a scalar, diagonal or full matrix `weight`, told apart by its width."""
    if weight.width == 1:
        return weight * squared_norm(x)
    if weight.width == x.width:
        return dot(weight, call("square", x))
    return dot(x, matrix_times_vector(weight, x))
