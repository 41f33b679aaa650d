"""What a formula's shape says about pruning it: what may vanish, and what to order by."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lazyred_codegen.bounds.formulas import is_of_pair, terms_of
from lazyred_codegen.bounds.rules import STEPS
from lazyred_codegen.dtypes import is_float
from lazyred_codegen.formula.graph import COLUMN, ROW, Node, walk
from lazyred_codegen.kernel.builder import COMPARISONS
from lazyred_codegen.kernel.evaluate import Evaluator, Place
from lazyred_codegen.kernel.program import NARROW, UNROLLED_STRUCTURE
from lazyred_codegen.kernel.values import Value

_VANISHING = frozenset((*COMPARISONS, *STEPS, "max", "min", "pow")) | frozenset(
    ("exp", "exp2", "approximate_exp2", "expm1", "erf", "erfc", "tanh")
)
"""What can make the terms of a sum negligible, away from a few pairs."""
_KEEP_ZEROS = ("multiply", "negate", "concat", "broadcast", "cast")


class Component(NamedTuple):
    term: Node
    number: int


class Meeting(NamedTuple):
    """A number of each side, which one operation combines."""

    of_row: Component
    of_column: Component


def provide_components(
    evaluator: Evaluator, place: Place, components: Sequence[Component], values: Sequence[Value]
) -> None:
    by_term: dict[Node, dict[float | None, Value]] = defaultdict(dict)
    for (term, number), value in zip(components, values, strict=True):
        by_term[term][number] = value
    for term, own in by_term.items():
        evaluator.provide(term, place, lambda n, own=own: own.get(n.literal))  # type: ignore[misc]


def short_terms(roots: Sequence[Node]) -> list[Node]:
    return [term for term in terms_of(roots) if term.width <= UNROLLED_STRUCTURE]


def vanishing_parts(roots: Sequence[Node]) -> list[Node]:
    return [node for node in walk(roots, is_of_pair) if is_of_pair(node) and node.op in _VANISHING]


def masked_parts(roots: Sequence[Node]) -> set[Node]:
    """Of a sum's terms, those that are not worth a bound: only the mask around them vanishes."""
    vanishing, parts = set(vanishing_parts(roots)), set()
    for node in walk(roots, lambda node: node.op in _KEEP_ZEROS):
        if node.op == "where" and vanishing <= set(walk(node.args[:1])):
            branches = node.args[1:]
            if not all(branch.axes for branch in branches):
                parts |= {branch for branch in branches if is_of_pair(branch)}
    conditions = [node.args[0] for node in walk(roots) if node.op == "where"]
    return parts - set(walk(conditions))


def has_mask(roots: Sequence[Node]) -> bool:
    """Whether it compares something of a pair that does not come from wide vectors."""
    comparisons = [node for node in vanishing_parts(roots) if node.op in COMPARISONS]
    return any(all(term.width <= NARROW for term in terms_of([node])) for node in comparisons)


def _is_index(term: Node) -> bool:
    """Such terms are in order as they are, as a rule."""
    leaves = {node.op for node in walk([term]) if node.axes and not node.args}
    return leaves == {"index"}


def meetings(roots: Sequence[Node]) -> list[Meeting]:
    """The coordinates to order both sides by. Any choice is right, and a good one is fast.

    Differences of floats go before their other combinations, such as a product of bandwidths, and
    those before labels.
    """
    choices: list[list[Meeting]] = [[], [], []]
    for node in walk(roots, is_of_pair):
        sides = sorted(node.args, key=lambda arg: arg.axes)
        if [side.axes for side in sides] != [ROW, COLUMN] or any(map(_is_index, sides)):
            continue
        if node.width > UNROLLED_STRUCTURE or node.op in ("concat", "look_up"):
            continue
        rank = 2 if not is_float(sides[0].dtype) else 0 if node.op == "subtract" else 1
        for number in range(node.width):
            choices[rank].append(Meeting(*(Component(s, number % s.width) for s in sides)))
    return list(dict.fromkeys(next(filter(None, choices), [])))
