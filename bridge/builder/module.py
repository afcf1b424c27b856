"""The module with the ML-Agents contract."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bridge import contract
from bridge.behavior import Behavior, Sensor
from bridge.builder.actions import ActionAdapter, Decision
from bridge.builder.observations import ObservationAdapter
from bridge.errors import InputError
from bridge.policy import Input, Policy
from bridge.policy.network import join, split
from bridge.profile import Actions, Observation


class ContractModule(nn.Module):
    """A policy as ML-Agents runs it.

    `forward` takes the tensors of `input_shapes`, in that order or by name, and returns those of `output_names`.
    Buffer observations are in Sentis' order.
    """

    def __init__(
        self,
        policy: Policy,
        observations: Sequence[Observation] | None = None,
        actions: Actions | None = None,
        *,
        deterministic: bool = False,
    ) -> None:
        super().__init__()
        self.policy, self.network = policy, policy.network
        self.observations = ObservationAdapter(_with_layouts(policy.inputs, observations or ()), observations)
        self.actions = ActionAdapter(policy.heads, actions or Actions.model_construct(), deterministic)
        sensors = tuple(Sensor(sensor.shape) for sensor in self.observations.sensors)
        self.behavior = Behavior(sensors, self.actions.continuous, self.actions.branches)
        self.noise_size = sum(self.actions.noise_sizes)

        # Unity starts memory at zero, so memory holds the difference from how an episode starts.
        starts = [start for start in (policy.initial_state, policy.initial_action) if start is not None]
        self.part_sizes = [len(start) for start in starts]
        self.start = torch.cat(starts) if any(start.any() for start in starts) else None
        # The graph cannot know which output Unity used, so a policy that reads its last action keeps a state for each.
        self.streams = 2 if self.noise_size and policy.initial_action is not None else 1
        self.memory_size = self.streams * sum(self.part_sizes)

        self.input_shapes = contract.input_shapes(self.behavior, self.memory_size, self.noise_size)
        self.output_shapes = contract.output_shapes(self.behavior, self.memory_size)
        self.constants = contract.constants(self.behavior, self.memory_size)
        self.input_names, self.output_names = list(self.input_shapes), [*self.constants, *self.output_shapes]
        self.eval()

    def forward(self, *tensors: Tensor, **named: Tensor) -> tuple[Tensor, ...]:
        outputs, _ = self.step(dict(zip(self.input_names, tensors, strict=False)) | named)
        constants = [torch.tensor(value, dtype=torch.float32) for value in self.constants.values()]
        return (*constants, *(outputs[name] for name in self.output_shapes))

    def step(self, feed: dict[str, Tensor]) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The computed outputs by name, and the scores behind every discrete choice."""
        inputs = self.observations([feed[contract.observation(index)] for index in range(len(self.behavior.sensors))])
        mask, remember = feed.get(contract.ACTION_MASKS), self.policy.initial_action is not None
        memories: list[Tensor | None] = [None]
        if self.memory_size:
            memories = [*split(feed[contract.RECURRENT_IN].flatten(1), [sum(self.part_sizes)] * self.streams)]
        thoughts = [self._think(inputs, memory) for memory in memories]
        greedy: Decision = self.actions(thoughts[-1][0], mask, None, remember)
        sampled = self.actions(thoughts[0][0], mask, feed[contract.EPSILON], remember) if self.noise_size else greedy

        outputs = {}
        if greedy.continuous:
            outputs[contract.CONTINUOUS] = join(sampled.continuous)
            outputs[contract.DETERMINISTIC_CONTINUOUS] = join(greedy.continuous)
        if greedy.indices:
            outputs[contract.DISCRETE] = join(sampled.indices)
            outputs[contract.DETERMINISTIC_DISCRETE] = join(greedy.indices)
        if self.memory_size:
            kept = [
                join([*([] if state is None else [state]), *(decision.previous if remember else [])])
                for (_, state), decision in zip(thoughts, (sampled, greedy), strict=False)
            ]
            outputs[contract.RECURRENT_OUT] = join([m if self.start is None else m - self.start for m in kept])[:, None]
        return outputs, [*sampled.scores, *greedy.scores]

    def _think(self, inputs: list[Tensor], memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        parts = [] if memory is None else split(memory if self.start is None else memory + self.start, self.part_sizes)
        state = None if self.policy.initial_state is None else parts[0]
        previous = None if self.policy.initial_action is None else parts[-1]
        parameters, state = self.network(inputs, state, previous)
        width = sum(head.width for head in self.policy.heads)
        if not torch.jit.is_tracing() and parameters.shape != (len(inputs[0]), width):  # type: ignore[attr-defined,no-untyped-call]
            raise InputError(
                f"For {len(inputs[0])} agents the network gives {list(parameters.shape)} values, but the actions need "
                f"[{len(inputs[0])}, {width}]. Check `actions` and what the profile says of the outputs.",
                code="action-mismatch",
            )
        return parameters, state


def _with_layouts(inputs: Sequence[Input], observations: Sequence[Observation]) -> list[Input]:
    """A checkpoint only suggests which end of an image holds its channels. The profile's `layout` settles it."""
    settled = list(inputs)
    for index, one in enumerate(inputs):
        for sensor in observations:
            if len(one.shape) == len(sensor.shape) == 3 and sensor.layout and sensor.key in (None, one.key):
                seen = (*sensor.shape[1:], sensor.shape[0]) if sensor.layout == "hwc" else sensor.shape
                if seen == one.shape:
                    settled[index] = dataclasses.replace(one, layout=sensor.layout)
    return settled
