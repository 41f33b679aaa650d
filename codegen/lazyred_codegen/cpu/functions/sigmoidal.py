"""The odd functions that level off at -1 and 1."""

from lazyred_codegen.cpu.functions.coefficients import ERF, LOG2_ERFC
from lazyred_codegen.cpu.functions.exponential import approximate_exp2, expm1
from lazyred_codegen.cpu.functions.floats import at_most, copysign, fma, polynomial, select
from lazyred_codegen.kernel.values import Value

_TANH_ROUNDS_TO_ONE = 20.0
_ERF_ROUNDS_TO_ONE = {"float32": 4.0, "float64": 6.0}


def tanh(x: Value) -> Value:
    growth = expm1(2.0 * at_most(abs(x), _TANH_ROUNDS_TO_ONE))
    return copysign(growth / (growth + 2.0), x)


def erf(x: Value) -> Value:
    size = at_most(abs(x), _ERF_ROUNDS_TO_ONE[x.dtype])
    near = fma(size, polynomial(size * size, ERF[x.dtype]), size)
    far = 1.0 - approximate_exp2(polynomial(size - 1.0, LOG2_ERFC[x.dtype]))
    return copysign(select(size < 1, near, far), x)
