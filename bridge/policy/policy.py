"""What every source returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from bridge.arrays import Array
from bridge.findings import Finding
from bridge.policy.heads import Head
from bridge.policy.inputs import Input

Reference = Callable[[Sequence[Array]], tuple[Array | None, Array | None]]
"""The original model playing one episode greedily, with nothing masked.

It takes one [steps, *shape] array for each input, and returns the continuous actions [steps, n] and the chosen indices
[steps, branches], each in the order of the heads, or None where there are none.
"""


@dataclass(frozen=True, kw_only=True, eq=False)
class Policy:
    """A policy, whole.

    `network(inputs, state, previous)` returns `(parameters, next_state)`:
    - `inputs` is a list of one float32 [batch, *shape] tensor for each of `inputs`, as the environment gave them;
    - `state` is [batch, len(initial_state)], or None if `initial_state` is; so is `next_state`;
    - `previous` is the last action, [batch, len(initial_action)], or None if `initial_action` is. Head by head, it
      holds continuous actions after `squash` and before `mapping`, and each branch one-hot;
    - `parameters` is [batch, n]: the parameters of `heads`, side by side.

    `description` is one line on what was read. `facts` are short lines on what was found and baked in. `frames` counts
    the observations that the policy itself stacks. `user_code` says that the network runs code that is not ours.
    """

    inputs: tuple[Input, ...]
    network: nn.Module
    heads: tuple[Head, ...]
    initial_state: Tensor | None = None
    initial_action: Tensor | None = None
    description: str = ""
    facts: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    reference: Reference | None = None
    frames: int = 1
    user_code: bool = False
