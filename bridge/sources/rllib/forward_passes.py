"""Comparing a custom RLModule's other forward passes with the one that the model is built from."""

from typing import Any

import torch
from torch import Tensor

from bridge.errors import BridgeError, UnsupportedError
from bridge.findings import Finding
from bridge.policy import Discrete, Policy
from bridge.policy.network import join, split
from bridge.sources.rllib.adapters import RLModuleAdapter
from bridge.sources.user_code import inference_copy, running_user_code, undisturbed
from bridge.sources.user_code.purity import example_observations

_FORWARD_METHODS = ("forward_inference", "_forward_inference", "forward_exploration", "_forward_exploration")
# The env runner passes the number of steps so far, on which a schedule may depend. Its start and its end are tried.
_TIMESTEPS = (0, 10**9)
_AGENTS = 16
_DECISIONS = 2  # The second shows a difference in the state.


def check_forward_passes(policy: Policy, *, deterministic: bool) -> list[Finding]:
    """Warn if the sampled action may not be training's, and refuse a greedy action that is not RLlib's.

    With `deterministic`, samples do not matter.
    """
    adapter = _adapter_in(policy.network)
    if adapter is None or not _has_separate_passes(adapter.model):
        return []
    if adapter.gives_q_values:
        _refuse_other_than_best(policy, type(adapter.model).__name__)
        return []
    difference = None if deterministic else _difference(policy)
    if difference is None:
        return []
    message = (
        f"{type(adapter.model).__name__}.forward_exploration {difference}. The model samples from the distribution of "
        "forward_inference, so its greedy action is RLlib's, but its samples may not be those of training. Set "
        "`deterministic: true` to take the greedy action, or return the same `action_dist_inputs` from both."
    )
    return [Finding("exploration-left-out", "warning", message)]


def _adapter_in(network: torch.nn.Module) -> RLModuleAdapter | None:
    return next((part for part in network.modules() if isinstance(part, RLModuleAdapter)), None)


def _has_separate_passes(module: Any) -> bool:
    """RLlib's base classes send both passes to `_forward`."""
    for base in type(module).__mro__:
        if not base.__module__.startswith("ray.rllib.core.") and not vars(base).keys().isdisjoint(_FORWARD_METHODS):
            return True
    return False


def _refuse_other_than_best(policy: Policy, name: str) -> None:
    """Refuse a DQN module whose inference does more than take the best Q-value, such as masking them."""
    try:
        outputs = _outputs(policy, appends_action=True)
    except BridgeError:
        return  # Either the checks of the network itself refuse it, or it names no action to compare.
    values, actions = outputs[:, :-1], outputs[:, -1:].long()
    if (values.gather(1, actions) < values.amax(1, keepdim=True) - 1e-5).any():
        raise UnsupportedError(
            f"{name}.forward_inference takes other actions than the best of compute_q_values, from which the model "
            "is built. Move what it does to the Q-values into compute_q_values.",
            code="custom-policy",
        )


def _difference(policy: Policy) -> str | None:
    """What exploration does otherwise than inference, as the rest of a sentence."""
    try:
        inferred = _with_probabilities(policy, _outputs(policy))
    except BridgeError:
        return None  # The checks of the network itself refuse it, with the cause.
    for timestep in _TIMESTEPS:
        try:
            explored = _with_probabilities(policy, _outputs(policy, exploration_timestep=timestep))
        except BridgeError as error:
            if error.code == "custom-policy":
                return "chooses its own actions"
            return f"could not be compared with forward_inference ({str(error).splitlines()[0].rstrip('.')})"
        if explored.shape != inferred.shape or not torch.allclose(explored, inferred, atol=1e-5, equal_nan=True):
            return "gives another distribution than forward_inference"
    return None


def _outputs(policy: Policy, *, exploration_timestep: int | None = None, appends_action: bool = False) -> Tensor:
    """The network's output for made-up observations, a row for each. The keywords are settings of its adapter."""
    network = inference_copy(policy.network)  # Exploring may change a module, as noise on its weights does.
    adapter = _adapter_in(network)
    assert adapter is not None
    adapter.exploration_timestep = exploration_timestep
    adapter.appends_action = appends_action
    state = None if policy.initial_state is None else policy.initial_state.repeat(_AGENTS, 1)
    previous = None if policy.initial_action is None else policy.initial_action.repeat(_AGENTS, 1)
    results = []
    with undisturbed(), running_user_code("it ran"):
        for decision in range(_DECISIONS):
            parameters, state = network(example_observations(policy.inputs, _AGENTS, decision), state, previous)
            results.append(parameters)
    return torch.cat(results)


def _with_probabilities(policy: Policy, parameters: Tensor) -> Tensor:
    """`parameters` with probabilities for logits, since logits that differ by a constant are one distribution."""
    widths = [head.width for head in policy.heads]
    if parameters.shape[1] != sum(widths):
        return parameters
    parts = []
    for head, own in zip(policy.heads, split(parameters, widths), strict=True):
        if isinstance(head, Discrete):
            parts += [logits.softmax(1) for logits in split(own, head.branches)]
        else:
            parts.append(own)
    return join(parts)
