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
RULES = tuple(value for topic in _TOPICS for value in vars(topic).values() if isinstance(value, Rule))

# The portable form leaves names and buffer order open. It excludes every other fault, so those need not be looked for.
OPEN_IN_THE_FORM = (operators.name_collision, layout.buffer_order)
