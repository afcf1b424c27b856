"""The module with the ML-Agents contract."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from bridge import contract
from bridge.behavior import Behavior, Sensor
from bridge.builder.action_mask import UnityMaskAdapter, observation_adapter
from bridge.builder.actions import ActionAdapter, Decision
from bridge.errors import ActionMismatchError
from bridge.policy import Input, Policy
from bridge.policy.network import join, split
from bridge.profile import AgentActions, Observation


@dataclasses.dataclass(frozen=True)
class _NetworkOutput:
    """`parameters` is [batch, the heads' widths]: means, log-stds and logits."""

    parameters: Tensor
    next_state: Tensor | None


class ContractModule(nn.Module):
    """A policy as ML-Agents runs it.

    `forward` takes the tensors of `input_shapes`, in that order or by name, and returns those of `output_names`.
    Buffer observations are in Sentis' order.
    """

    def __init__(
        self,
        policy: Policy,
        observations: Sequence[Observation] | None = None,
        actions: AgentActions | None = None,
        *,
        deterministic: bool = False,
    ) -> None:
        super().__init__()
        self.policy = policy
        self.network = policy.network
        inputs = _with_layouts(policy.inputs, observations or ())
        self.observations = observation_adapter(inputs, observations)
        self.actions = ActionAdapter(
            policy.heads, actions or AgentActions.model_construct(), deterministic=deterministic
        )
        sensors = tuple(Sensor(sensor.shape) for sensor in self.observations.sensors)
        self.behavior = Behavior(sensors, self.actions.continuous, self.actions.branches)
        self.noise_size = sum(self.actions.noise_sizes)

        # Memory holds the network's state and then the previous action, where the policy has them.
        initial_parts = [part for part in (policy.initial_state, policy.initial_action) if part is not None]
        self._memory_part_sizes = [len(part) for part in initial_parts]
        # Unity starts memory at zero, so memory holds the difference from how an episode starts.
        self._initial_memory = None
        if any(part.any() for part in initial_parts):
            self._initial_memory = torch.cat(initial_parts)
        # The graph cannot know which output Unity used, so a policy that reads its last action keeps a memory for each.
        self._memory_copies = 2 if self.noise_size and policy.initial_action is not None else 1
        self.memory_size = self._memory_copies * sum(self._memory_part_sizes)

        self.input_shapes = contract.input_shapes(self.behavior, self.memory_size, self.noise_size)
        self.output_shapes = contract.output_shapes(self.behavior, self.memory_size)
        self.constants = contract.constants(self.behavior, self.memory_size)
        self.input_names = list(self.input_shapes)
        self.output_names = [*self.constants, *self.output_shapes]
        self.eval()

    def forward(self, *tensors: Tensor, **named: Tensor) -> tuple[Tensor, ...]:
        """The contract's constants, and then its computed outputs."""
        outputs, _ = self.step(dict(zip(self.input_names, tensors, strict=False)) | named)
        constants = [torch.tensor(value, dtype=torch.float32) for value in self.constants.values()]
        return (*constants, *(outputs[name] for name in self.output_shapes))

    def step(self, feed: dict[str, Tensor]) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The computed outputs by name, and the scores behind every discrete choice."""
        sensed = [feed[contract.observation(index)] for index in range(len(self.behavior.sensors))]
        inputs = self.observations(sensed)
        if isinstance(self.observations, UnityMaskAdapter):
            inputs[self.observations.mask_index] = self.actions.policy_mask(feed[contract.ACTION_MASKS])
        memory = feed[contract.RECURRENT_IN].flatten(1) if self.memory_size else None
        if memory is not None and self._memory_copies == 2:
            sampled_memory, greedy_memory = memory.chunk(2, 1)
            # Copies, since the network may change its inputs in place.
            for_sampled = self._run_network([x.clone() for x in inputs], sampled_memory)
            for_greedy = self._run_network(inputs, greedy_memory)
        else:
            for_sampled = for_greedy = self._run_network(inputs, memory)

        mask = feed.get(contract.ACTION_MASKS)
        keep_previous = self.policy.initial_action is not None
        sampled = greedy = self.actions(for_greedy.parameters, mask, None, keep_previous=keep_previous)
        if self.noise_size:
            sampled = self.actions(for_sampled.parameters, mask, feed[contract.EPSILON], keep_previous=keep_previous)

        outputs = {}
        if greedy.continuous:
            outputs[contract.CONTINUOUS] = join(sampled.continuous)
            outputs[contract.DETERMINISTIC_CONTINUOUS] = join(greedy.continuous)
        if greedy.indices:
            outputs[contract.DISCRETE] = join(sampled.indices)
            outputs[contract.DETERMINISTIC_DISCRETE] = join(greedy.indices)
        if self.memory_size:
            memories = [self._next_memory(for_sampled, sampled)]
            if self._memory_copies == 2:
                memories.append(self._next_memory(for_greedy, greedy))
            outputs[contract.RECURRENT_OUT] = join(memories)[:, None]
        return outputs, [*sampled.scores, *greedy.scores]

    def _run_network(self, inputs: list[Tensor], memory: Tensor | None) -> _NetworkOutput:
        state = previous_action = None
        if memory is not None:
            if self._initial_memory is not None:
                memory = memory + self._initial_memory
            parts = split(memory, self._memory_part_sizes)
            if self.policy.initial_state is not None:
                state = parts[0]
            if self.policy.initial_action is not None:
                previous_action = parts[-1]
        with _attention_as_in_training():
            parameters, next_state = self.network(inputs, state, previous_action)
        agents = len(inputs[0])
        width = sum(head.width for head in self.policy.heads)
        if parameters.shape != (agents, width):
            raise ActionMismatchError(
                f"For {agents} agents the network gives {list(parameters.shape)} values, but the actions need "
                f"[{agents}, {width}]. Check `actions` and what the profile says of the outputs."
            )
        return _NetworkOutput(parameters, next_state)

    def _next_memory(self, output: _NetworkOutput, decision: Decision) -> Tensor:
        parts = []
        if output.next_state is not None:
            parts.append(output.next_state)
        if self.policy.initial_action is not None:
            parts += decision.previous
        memory = join(parts)
        return memory if self._initial_memory is None else memory - self._initial_memory


@contextlib.contextmanager
def _attention_as_in_training() -> Iterator[None]:
    """Without gradients, torch's attention layers take a fused path, which gives other values for padded entities."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        # Of two threads in here at once, only the one that turned it off turns it on again.
        if was_enabled:
            torch.backends.mha.set_fastpath_enabled(True)


def _with_layouts(inputs: Sequence[Input], observations: Sequence[Observation]) -> list[Input]:
    """A checkpoint only suggests which end of an image holds its channels. The profile's `layout` settles it."""
    settled = list(inputs)
    for index, policy_input in enumerate(inputs):
        for sensor in observations:
            if not sensor.layout or len(sensor.shape) != 3 or sensor.key not in (None, policy_input.key):
                continue
            channels, height, width = sensor.shape
            trained_shape = (height, width, channels) if sensor.layout == "hwc" else sensor.shape
            if trained_shape == policy_input.shape:
                settled[index] = dataclasses.replace(policy_input, layout=sensor.layout)
    return settled
