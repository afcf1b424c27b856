"""From an agent, loaded or live, to a policy: its part is exported and then compared with the whole."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

from torch import nn

from bridge.errors import MissingKeyError, UnsupportedError
from bridge.findings import Finding
from bridge.messages import BLANK
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.torch.advice import find_advice
from bridge.sources.torch.agent_calls import acting_methods
from bridge.sources.torch.arguments import UnknownCallError, has_forward
from bridge.sources.torch.assemble import AdaptedModule, adapt, finish, is_torchrl_module
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.fitting import PartialFitError
from bridge.sources.torch.results import UnknownOutputsError
from bridge.sources.torch.trunk import guess_missing_trunk
from bridge.sources.torch.whole_agent import UNSEEN_STEPS, compare_with_agent
from bridge.sources.user_code.purity import ImpureForwardError

_EXPORT_MORE = "Export a part, or with source.method a method, that goes all the way from observation to action."


def agent_policy(
    agent: Any, module: nn.Module, name: str, profile: Profile, checkpoint: TorchCheckpoint, used: Collection[str]
) -> Policy:
    """Make a policy of `module`, which is the part of `agent` that the profile names, or a copy of that part.

    `name` is what messages call the agent. `used` are the names in `checkpoint` that the module holds.
    """
    source = profile.source
    label = ".".join(filter(None, (name, source.submodule, source.method)))
    if is_torchrl_module(module):
        adapted = adapt(module, profile, label, checkpoint)
    else:
        if completed := _with_only_way_to_act(agent, module, name, profile, checkpoint):
            return agent_policy(agent, module, name, completed, checkpoint, used)
        with advising(agent, name, profile, checkpoint):
            adapted = adapt(module, profile, label, checkpoint)
    policy = finish(adapted, checkpoint, used)
    if source.submodule or source.method:
        policy = _with_comparison(policy, agent, name, adapted, checkpoint)
    return policy


def _with_only_way_to_act(
    agent: Any, module: nn.Module, name: str, profile: Profile, checkpoint: TorchCheckpoint
) -> Profile | None:
    """The profile with `method` and `outputs`, if the agent has one method that acts, and that shows its distribution.

    That is left to the user while the wrappers are unknown, so that they are asked for in the same round.
    """
    source = profile.source
    says_how = source.submodule or source.method or source.outputs is not None
    if says_how or profile.wrappers is None or has_forward(module) or len(acting_methods(module)) != 1:
        return None
    advice = find_advice(agent, name, profile, checkpoint)
    if advice is None or advice.values.keys() != {"method", "outputs"} or BLANK in advice.keys["source.outputs"]:
        return None
    outputs = advice.values["outputs"]
    update = {"method": advice.values["method"], "outputs": tuple(outputs) if isinstance(outputs, list) else outputs}
    # The method's own sample was the action, so it shows that nothing squashes that.
    update["squash"] = source.squash or "none"
    return profile.with_source(**update)


@contextlib.contextmanager
def advising(agent: Any, name: str, profile: Profile, checkpoint: TorchCheckpoint) -> Iterator[None]:
    """Where the block cannot call or export the agent, add the lines that were found to work."""
    try:
        yield
    except UnknownCallError as error:
        advice = find_advice(agent, name, profile, checkpoint, same_method=isinstance(error, UnknownOutputsError))
        if advice is None or None in advice.values.values() or advice.keys == error.keys:
            raise
        reason = f"{error.reason} The lines below were tried, and give the agent's own actions."
        raise MissingKeyError(reason, advice.keys) from error
    except ImpureForwardError as error:
        advice = find_advice(agent, name, profile, checkpoint)
        fix = "Name a method that does none of this as source.method, or a part as source.submodule."
        if "forward-mixes-agents" in error.causes or "forward-fixed-batch" in error.causes:
            fix = error.fix
        raise UnsupportedError(f"{error.problem} {advice or fix}", code=error.code) from error
    except PartialFitError as error:
        advice = find_advice(agent, name, profile, checkpoint, only_parts=error.parts)
        if advice is None:
            raise
        raise type(error)(f"{error} {advice}", error.parts) from error


def _with_comparison(
    policy: Policy, agent: Any, name: str, adapted: AdaptedModule, checkpoint: TorchCheckpoint
) -> Policy:
    """Report whether the exported part acts as the whole agent does, and what it leaves out."""
    profile, label = adapted.adapter.profile, adapted.adapter.label
    comparison = compare_with_agent(agent, name, adapted)
    guessed = guess_missing_trunk(adapted.adapter.inputs, agent, profile.source.submodule)
    if comparison is None:
        return policy.with_findings(guessed)
    if comparison.same_actions:
        return policy.with_facts([f"it acts as {comparison.entry} does with its noise at zero"])
    if not comparison.differs:
        return policy

    advice = find_advice(agent, name, profile, checkpoint) or _EXPORT_MORE
    fix = f"Unless the game does that, the model acts wrongly. {advice}"
    if comparison.before:
        message = f"{comparison.entry} does not give {label} the observation itself. Left out: {comparison.before}."
    else:
        message = (
            f"{comparison.entry}, apart from its noise, acts otherwise than {label}. Left out: {comparison.after}."
        )
    # Steps that were not seen may as well come ahead of the part.
    is_trunk = comparison.before or (comparison.after == UNSEEN_STEPS and guessed)
    if is_trunk:
        return policy.with_findings([Finding("trunk-left-out", "warning", f"{message} {fix}")])
    return policy.with_findings([Finding("ending-left-out", "warning", f"{message} {fix}")])
