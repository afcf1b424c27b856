"""The known ways in which Unity refuses or miscomputes a graph. bridge.runtimes.faults says which runtime has which."""

from bridge.checks.graph.rule import Rule
from bridge.checks.graph.rules import (
    attributes,
    axes,
    batch,
    fusion,
    layout,
    noise,
    numbers,
    operators,
    outputs,
    patterns,
    weights,
    windows,
)

# In the order in which a user meets them: the import first, then the numbers.
_TOPICS = (operators, weights, outputs, attributes, layout, batch, windows, axes, numbers, patterns, fusion, noise)


def _all_rules() -> tuple[Rule, ...]:
    rules = []
    for topic in _TOPICS:
        rules += [value for value in vars(topic).values() if isinstance(value, Rule)]
    return tuple(rules)


RULES = _all_rules()

# The portable form leaves names and buffer order open. It excludes every other fault, so those need not be looked for.
RULES_FOR_PORTABLE_GRAPHS = (operators.name_collision, layout.buffer_order)
