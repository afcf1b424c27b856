"""Calling a plain torch module: its arguments from `source.inputs`, and its results by `source.outputs`."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError
from bridge.messages import BLANK, flow_yaml
from bridge.policy import Input
from bridge.profile import Profile
from bridge.sources.torch.adapter import ModuleAdapter
from bridge.sources.torch.arguments import ARGUMENT_WORDS, call_with, default_arguments, find_method, leaves, substitute
from bridge.sources.torch.distributions import DistributionReader
from bridge.sources.torch.noise import UNIFORM_LEVELS, zero_noise
from bridge.sources.torch.observations import find_input, inputs_from_sensors, sensor_keys
from bridge.sources.torch.per_agent import PerAgentReductions
from bridge.sources.torch.results import (
    ask_for_outputs,
    doubt_logits,
    evident_meanings,
    result_outputs,
    stated_meanings,
)
from bridge.sources.torch.samples import SampleTracker
from bridge.sources.torch.state_attributes import AttributeState
from bridge.sources.user_code.purity import (
    ImpureForwardError,
    example_observations,
    explaining_fixed_batch,
    run_watched,
)

# Among the results, the state that the module left in its attributes. No result's own name ends in a dot.
_KEPT_STATE = "state_attributes."


class PlainAdapter(ModuleAdapter):
    """Works out how to call a module by running it, and refuses a forward pass that cannot be exported.

    `arguments` is `source.inputs`, and `words` are the words in it. `meanings` has the meaning of each result by its
    name. `batch_axes` says where each of the module's own state tensors has its agents. `per_agent_places` are lines of
    its code whose reductions must keep the agents apart.
    """

    def __init__(self, module: nn.Module, profile: Profile, label: str, *, true_forbids: bool = False) -> None:
        super().__init__(module, profile, label, true_forbids=true_forbids)
        source = profile.source
        self.reader = DistributionReader(label, profile.deterministic)
        self.meanings: dict[str, str] = {}
        self.per_agent_places: Collection[str] = ()
        self.uniform_level = UNIFORM_LEVELS[0]

        self.batch_axes, self.state_shapes = [], []
        for shape in source.state:
            if shape.count("batch") != 1:
                raise _bad_profile("Each shape in source.state needs the word `batch` once, as in [1, batch, 128].")
            self.batch_axes.append(shape.index("batch"))
            self.state_shapes.append(tuple(size for size in shape if size != "batch"))

        self.arguments = source.inputs
        if self.arguments is None:
            self.arguments = default_arguments(module, profile, label)
        self.words = [leaf for _, leaf in leaves(self.arguments) if isinstance(leaf, str)]
        self.reads_mask = "mask" in self.words and "mask" not in sensor_keys(profile)
        self._check_words()
        self.inputs = self._find_inputs()
        self._read_results()
        if source.zero_noise:
            self._check_noise_is_gone()
            self.facts.append("its exploration noise is left out")
        if self.reads_mask and true_forbids:
            self.facts.append("it reads True in its mask as a forbidden action")

    def forward(
        self, observations: Sequence[Tensor], states: Sequence[Tensor], mask: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        with contextlib.ExitStack() as stack:
            if self.per_agent_places:
                stack.enter_context(PerAgentReductions(self.per_agent_places))
            results = self._call(observations, self._own_layout(states), mask)
        next_states = []
        for state, axis in zip(self._next_states(results), self.batch_axes, strict=True):
            next_states.append(state.movedim(axis, 0))
        return self._output_values(results, greedy=False), next_states

    def play(self, episode: Sequence[Tensor]) -> list[Array]:
        steps = []
        states = self._first_states(1)
        for step in range(len(episode[0])):
            results = self._call([values[step : step + 1] for values in episode], states)
            states = self._next_states(results)
            steps.append([value.flatten() for value in self._output_values(results, greedy=True)])
        return [torch.stack(column).double().numpy() for column in zip(*steps, strict=True)]

    def first_arguments(self, observations: Sequence[Tensor]) -> Any:
        """The module's arguments at the start of an episode: a tuple, or a dict by name."""
        return self._argument_values(observations, self._first_states(len(observations[0])), None)

    def _acting_results(self) -> dict[str, str]:
        return {name: meaning for name, meaning in self.meanings.items() if meaning not in ("state", "ignore")}

    def _output_values(self, results: dict[str, Any], *, greedy: bool) -> list[Tensor]:
        """A value for each of `outputs`. With `greedy`, a distribution's mean goes through its transforms."""
        values: list[Tensor] = []
        for name, meaning in self._acting_results().items():
            if meaning != "distribution":
                values.append(results[name])
            elif greedy:
                values += self.reader.greedy(results[name])
            else:
                values += self.reader.parameters(results[name]).values()
        return values

    def _first_states(self, agents: int) -> list[Tensor]:
        """The states at the start of an episode, in the module's own layout."""
        return self._own_layout(self.zero_states(agents))

    def _next_states(self, results: dict[str, Any]) -> list[Any]:
        if self.profile.source.state_attributes:
            return list(results[_KEPT_STATE].tensors)
        return [results[name] for name, meaning in self.meanings.items() if meaning == "state"]

    def _own_layout(self, states: Sequence[Tensor]) -> list[Tensor]:
        """Move the agents' axis to where the module has it."""
        moved = [state.movedim(0, axis) for state, axis in zip(states, self.batch_axes, strict=True)]
        return [state.to(self.dtype).contiguous() for state in moved]

    def _call(self, observations: Sequence[Tensor], states: list[Tensor], mask: Tensor | None = None) -> dict[str, Any]:
        """Run the module on states in its own layout, and return its results by name."""
        source = self.profile.source
        arguments = self._argument_values(observations, states, mask)
        method = find_method(self.module, source, self.label)
        tracker = SampleTracker()
        kept = AttributeState(self.module, source.state_attributes, states)
        with contextlib.ExitStack() as stack:
            if source.state_attributes:
                stack.enter_context(kept.in_place())
            if source.zero_noise:
                stack.enter_context(zero_noise(self.uniform_level))
            if "distribution" in self.meanings.values():
                stack.enter_context(tracker)
            returned = call_with(method, arguments)
        results = dict(leaves(returned))
        if source.state_attributes:
            results[_KEPT_STATE] = kept
        for name in results:
            if self.meanings.get(name) == "distribution":
                results[name] = tracker.distribution_behind(results[name])
        return results

    def _argument_values(self, observations: Sequence[Tensor], states: list[Tensor], mask: Tensor | None) -> Any:
        """`source.inputs`, with a tensor in place of each word."""
        agents = len(observations[0])
        by_key = {one.key: self.cast(one, x) for one, x in zip(self.inputs, observations, strict=True)}
        unnamed = [x for key, x in by_key.items() if key not in self.words]
        state_arguments: list[Any] = list(states)
        if self.words.count("state") != len(states):
            state_arguments = [tuple(states)]

        def value_of(word: str) -> Any:
            if word in by_key:
                return by_key[word]
            if word == "observation":
                return unnamed.pop(0)
            if word == "state":
                return state_arguments.pop(0)
            if word == "mask":
                return self.mask_argument(agents, mask)
            return torch.full((agents,), 1.0 if word == "ones" else 0.0, dtype=self.dtype)

        return substitute(self.arguments, value_of)

    def _check_words(self) -> None:
        for word in self.words:
            if word not in (*ARGUMENT_WORDS, *sensor_keys(self.profile)):
                raise _bad_profile(
                    f"source.inputs has {word}, which is no observation's key and none of {', '.join(ARGUMENT_WORDS)}."
                )
        attributes = self.profile.source.state_attributes
        if attributes and (not self.state_shapes or len(attributes) not in (1, len(self.state_shapes))):
            raise _bad_profile("source.state needs one shape for each of source.state_attributes.")
        allowed_counts = [0]
        if self.state_shapes and not attributes:
            allowed_counts = [1, len(self.state_shapes)]
        if self.words.count("state") not in allowed_counts:
            raise _bad_profile(
                "source.inputs needs `state` once for each shape in source.state, or once for a tuple of all."
            )

    def _find_inputs(self) -> tuple[Input, ...]:
        count = self.words.count("observation")
        if self.profile.observations is not None:
            inputs = inputs_from_sensors(self.profile, count)
        elif count == 1:
            self.inputs = (Input((1,)),)  # The trials read only its key and type.

            def run(x: Tensor) -> object:
                return self._call([x], self._first_states(len(x)))

            inputs = (find_input(self.module, run, self.label),)
            for part in self.module.modules():
                part.training = False  # The trials may have switched it, and that must show when it is watched.
        else:
            sensors = flow_yaml([{"shape": BLANK} for _ in range(max(count, 1))])
            raise MissingKeyError(f"{self.label} does not record its observations.", {"observations": sensors})
        if sum(one.key not in self.words for one in inputs) != count:
            raise _bad_profile(f"source.inputs must take each of the observations {', '.join(map(str, inputs))} once.")
        return inputs

    def _run_example(self, agents: int) -> dict[str, Any]:
        return self._call(example_observations(self.inputs, agents), self._first_states(agents))

    def _read_results(self) -> None:
        """Watch a run, and then set `meanings` and `outputs`."""
        count = len(self.inputs)

        def watched_call(tensors: list[Tensor]) -> list[Tensor]:
            self._call(tensors[:count], self._own_layout(tensors[count:]))
            return []  # Noise is no fault in a result that is ignored, and that is not known yet.

        def tensor_results(agents: int) -> list[Tensor]:
            return [value for value in self._run_example(agents).values() if isinstance(value, Tensor)]

        with explaining_fixed_batch(tensor_results, self.label):
            tensors = [*example_observations(self.inputs, 2), *self.zero_states(2)]
            run_watched(watched_call, tensors, self.label, self.module)
            for_two, for_three = self._run_example(2), self._run_example(3)
        returned = {name: value for name, value in for_two.items() if name != _KEPT_STATE}
        meanings = stated_meanings(returned, self.profile)
        if meanings is None:
            raise ask_for_outputs(returned, for_three, self._evident_meanings(), self.profile, self.label)
        self.meanings = meanings
        if "distribution" in self.meanings.values():  # Now samples are traced back to their distributions.
            for_two, for_three = self._run_example(2), self._run_example(3)

        self.outputs = []
        for name, meaning in self._acting_results().items():
            label = f"The output {name} of {self.label}" if name else f"The output of {self.label}"
            self.outputs += result_outputs(meaning, for_two[name], for_three.get(name), self.reader, label)
            if meaning == "logits" and not self.profile.deterministic:
                self.findings += doubt_logits(for_three[name].reshape(3, -1), label)
        self._check_state_shapes(for_two)

    def _evident_meanings(self) -> list[str]:
        with SampleTracker() as tracker:
            results = self._run_example(2)
        results.pop(_KEPT_STATE, None)
        states = [] if self.profile.source.state_attributes else self._first_states(2)
        return evident_meanings(results, tracker, states)

    def _check_noise_is_gone(self) -> None:
        """Uniform noise that is added to the action has no zero, and would stay as a bias."""
        episodes = []
        for level in reversed(UNIFORM_LEVELS):
            self.uniform_level = level
            episodes.append(self.play(example_observations(self.inputs, 8)))
        if not all(np.allclose(a, b, rtol=0, atol=1e-7) for a, b in zip(*episodes, strict=True)):
            raise ImpureForwardError({"forward-noise": ", of a kind that source.zero_noise cannot remove"}, self.label)

    def _check_state_shapes(self, for_two: dict[str, Any]) -> None:
        returned = [list(getattr(state, "shape", ())) for state in self._next_states(for_two)]
        if returned != [list(state.shape) for state in self._first_states(2)]:
            raise _bad_profile(
                f"For 2 agents {self.label} returns the state {returned}, by source.outputs, but source.state is "
                f"{[list(shape) for shape in self.profile.source.state]}. They must agree, and be in the same order."
            )


def _bad_profile(message: str) -> InputError:
    return InputError(message, code="bad-profile")
