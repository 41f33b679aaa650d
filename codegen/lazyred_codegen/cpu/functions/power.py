"""Powers: |x|^y = exp(y log|x|), where the logarithm needs more precision than the result has."""

import math

from lazyred_codegen.cpu.functions.double_word import exact_product
from lazyred_codegen.cpu.functions.exponential import approximate_exp2, exp
from lazyred_codegen.cpu.functions.floats import bits, fma, select
from lazyred_codegen.cpu.functions.logarithm import double_word_log, log
from lazyred_codegen.kernel.values import Value


def rsqrt(x: Value) -> Value:
    return 1.0 / x.builder.apply("sqrt", x)


def power(x: Value, y: Value) -> Value:
    # These two give 1 even where the other argument is infinite or NaN.
    magnitude = select(abs(x).equals(1) | y.equals(0), 1.0, _power_of_magnitude(abs(x), y))
    whole = _is_whole(y)
    odd = whole & ~_is_whole(0.5 * y)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return select(undefined, math.nan, select(odd & (bits(x) < 0), -magnitude, magnitude))


def _power_of_magnitude(x: Value, y: Value) -> Value:
    if x.dtype == "float32":
        exponent = y.to("float64") * math.log2(math.e) * log(x.to("float64"))
        return approximate_exp2(exponent).to("float32")
    logarithm = double_word_log(x)
    exponent_words = exact_product(y, logarithm.high)
    return exp(exponent_words.high, correction=fma(y, logarithm.low, exponent_words.low))


def _is_whole(x: Value) -> Value:
    return x.builder.apply("trunc", x).equals(x)
