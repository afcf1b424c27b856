"""From a checkpoint of Unity's trainer to a policy."""

import math
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from bridge.checkpoints.contents import choose_policy
from bridge.checkpoints.torch_files import peek_index, read_torch_file
from bridge.errors import InputError, UnsupportedError
from bridge.findings import Finding
from bridge.policy import Continuous, Input, Network, Policy
from bridge.policy.constants import limit_tensor
from bridge.policy.layers import Branches
from bridge.policy.weights import Weights
from bridge.profile import Profile
from bridge.runner.missing_tanh import TANH_APPLIED
from bridge.sources.mlagents.exports import find_export, with_twin
from bridge.sources.mlagents.find import as_saved, latest_files, run_contents, saved_step
from bridge.sources.mlagents.network import TrainerActor, TrainerBody, action_heads
from bridge.sources.mlagents.processors import CUSTOM_ADVICE, Processor, read_joined_processors, read_processors
from bridge.sources.mlagents.sensors import settle_sensors


def load(profile: Profile) -> Policy:
    """Rebuild the actor of a PPO, SAC or POCA run."""
    files = latest_files(profile.source.checkpoint)
    behavior = "" if "" in files else choose_policy(files, profile.source.policy, profile.source.checkpoint)
    file = files[behavior]
    content = read_torch_file(file)
    if not isinstance(content, dict) or not isinstance(content.get("Policy"), dict):
        raise InputError(f"{file} is not a checkpoint that mlagents-learn wrote. Check the path.", code="damaged-file")
    weights = Weights(content["Policy"], str(file))

    body = _body(weights.under("network_body"), file)
    heads, action_layers = action_heads(weights)
    cells = weights.under("network_body.lstm.lstm").cells()
    rest = Network([nn.Identity()], cells=cells, head=Branches(action_layers))
    weights.refuse_unused("the ML-Agents trainer", CUSTOM_ADVICE, ignore=lambda name: _is_spare(name, weights))
    if not heads:
        raise UnsupportedError(f"{file} has no action layers. {CUSTOM_ADVICE}")
    body = _with_unnamed_vector(body, weights.under("network_body"))

    step = saved_step(content)
    export = find_export(as_saved(file), behavior, step, action_layers[0])
    facts = settle_sensors(body.processors, body.vector_total, body.goal_width, profile, export, file)
    if any(processor.steps for processor in body.processors):
        facts.append("vector observations are normalized with the run's statistics, and clipped to 5")
    description = f"ML-Agents trainer, {file.name}"
    if step is not None:
        description += f", {step:,} steps"
    policy = Policy(
        inputs=_inputs(body.processors),
        network=TrainerActor(body, rest),
        heads=tuple(heads),
        initial_state=rest.initial_state,
        description=description,
        contents=run_contents(files, behavior, step),
    )
    policy = policy.with_steps([processor.steps for processor in body.processors], facts=facts)
    policy = with_twin(policy, export, file)
    return _with_action_notes(policy, before_0_23=bool(weights.under("distribution")))


def _body(weights: Weights, file: Path) -> TrainerBody:
    # Until 0.23, the trainer joined all vector sensors into one, and put that ahead of the images.
    if b"network_body.vector_processors" in peek_index(file):
        return TrainerBody(weights, read_joined_processors(weights), vectors_first=True)
    return TrainerBody(weights, read_processors(weights, file), vectors_first=False)


def _with_unnamed_vector(body: TrainerBody, weights: Weights) -> TrainerBody:
    """Add a last vector sensor, if only the width of the first layer shows that there is one."""
    if not body.vector_total or any(processor.kind == "vector" for processor in body.processors):
        return body
    return TrainerBody(weights, [*body.processors, Processor("vector", (None,))], vectors_first=body.vectors_first)


def _inputs(processors: Sequence[Processor]) -> tuple[Input, ...]:
    inputs = []
    for index, processor in enumerate(processors):
        shape = processor.known_shape
        limit_tensor(math.prod(shape), f"Sensor {index}")
        key = str(index) if len(processors) > 1 else ""
        if processor.kind == "image":
            inputs.append(Input(shape, key, layout="chw", pixel_range=(0, 1)))
        else:
            inputs.append(Input(shape, key))
    return tuple(inputs)


def _is_spare(name: str, weights: Weights) -> bool:
    """The contract's constants, a critic, or the second name that the sensors' weights have had since 0.25."""
    if "." not in name or name.startswith(("value_heads.", "critic.")):
        return True
    return name.replace("network_body.", "network_body.observation_encoder.", 1) in weights.taken


def _with_action_notes(policy: Policy, *, before_0_23: bool) -> Policy:
    """Say what is done to continuous actions, and warn where that is not certain."""
    head = policy.heads[0]
    if not isinstance(head, Continuous):
        return policy
    if isinstance(head.log_std, str):
        policy = policy.with_findings([TANH_APPLIED])
        return policy.with_facts(["continuous actions go through tanh, as in SAC's training"])
    if before_0_23 and policy.reference is None:
        message = (
            "The checkpoint is taken to be from mlagents 0.22. The experimental --torch of earlier releases wrote "
            "the same names, but did not clip actions and divide them by 3. For such a run, convert its .onnx file."
        )
        policy = policy.with_findings([Finding("release-assumed", "warning", message)])
    return policy.with_facts(["continuous actions are clipped to 3 and divided by 3, as in training"])
