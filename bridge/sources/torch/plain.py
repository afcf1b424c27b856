"""Calling a plain torch module: its arguments from `source.inputs`, and its results by `source.outputs`."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError
from bridge.policy import Input
from bridge.profile import Profile
from bridge.sources.torch.adapter import ModuleAdapter
from bridge.sources.torch.arguments import ARGUMENT_WORDS, default_arguments, find_method, leaves, substitute
from bridge.sources.torch.distributions import DistributionReader
from bridge.sources.torch.observations import find_input, inputs_from_sensors, sensor_keys
from bridge.sources.torch.results import doubt_logits, result_meanings, result_outputs
from bridge.sources.torch.samples import SampleTracker
from bridge.sources.user_code import call_user_code
from bridge.sources.user_code.purity import example_observations, explaining_fixed_batch, watch


class PlainAdapter(ModuleAdapter):
    """Works out how to call a module by running it, and refuses a forward pass that cannot be exported.

    `arguments` is `source.inputs`, and `words` are the words in it. `meanings` has the meaning of each result by its
    name. `batch_axes` says where each of the module's own state tensors has its agents.
    """

    def __init__(self, module: nn.Module, profile: Profile, label: str) -> None:
        super().__init__(module, profile, label)
        source = profile.source
        self.reader = DistributionReader(label, profile.deterministic)
        self.meanings: dict[str, str] = {}

        self.batch_axes, self.state_shapes = [], []
        for shape in source.state:
            if shape.count("batch") != 1:
                raise _bad_profile("Each shape in source.state needs the word `batch` once, as in [1, batch, 128].")
            self.batch_axes.append(shape.index("batch"))
            self.state_shapes.append(tuple(size for size in shape if size != "batch"))

        self.arguments = source.inputs
        if self.arguments is None:
            self.arguments = default_arguments(find_method(module, source, label), profile, label)
        self.words = [leaf for _, leaf in leaves(self.arguments) if isinstance(leaf, str)]
        self.reads_mask = "mask" in self.words and "mask" not in sensor_keys(profile)
        self._check_words()
        self.inputs = self._find_inputs()
        self._read_results()

    def forward(
        self, observations: Sequence[Tensor], states: Sequence[Tensor], mask: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        results = self._call(observations, self._own_layout(states), mask)
        values: list[Tensor] = []
        for name, meaning in self._acting_results().items():
            if meaning == "distribution":
                values.extend(self.reader.parameters(results[name]).values())
            else:
                values.append(results[name])
        next_states = zip(self._next_states(results), self.batch_axes, strict=True)
        return values, [state.movedim(axis, 0) for state, axis in next_states]

    def play(self, episode: Sequence[Tensor]) -> list[Array]:
        steps = []
        states = self._own_layout(self.zero_states(1))
        for step in range(len(episode[0])):
            results = self._call([values[step : step + 1] for values in episode], states)
            states = self._next_states(results)
            values = []
            for name, meaning in self._acting_results().items():
                if meaning == "distribution":
                    values.extend(self.reader.greedy(results[name]))
                else:
                    values.append(results[name])
            steps.append([value.flatten() for value in values])
        return [torch.stack(column).double().numpy() for column in zip(*steps, strict=True)]

    def _acting_results(self) -> dict[str, str]:
        return {name: meaning for name, meaning in self.meanings.items() if meaning not in ("state", "ignore")}

    def _next_states(self, results: dict[str, Any]) -> list[Any]:
        return [results[name] for name, meaning in self.meanings.items() if meaning == "state"]

    def _own_layout(self, states: Sequence[Tensor]) -> list[Tensor]:
        """Move the agents' axis to where the module has it."""
        moved = [state.movedim(0, axis) for state, axis in zip(states, self.batch_axes, strict=True)]
        return [state.to(self.dtype).contiguous() for state in moved]

    def _call(self, observations: Sequence[Tensor], states: list[Tensor], mask: Tensor | None = None) -> dict[str, Any]:
        """Run the module on states in its own layout, and return its results by name."""
        arguments = self._argument_values(observations, states, mask)
        method = find_method(self.module, self.profile.source, self.label)
        tracker = SampleTracker()
        with tracker if "distribution" in self.meanings.values() else contextlib.nullcontext():
            if isinstance(arguments, dict):
                returned = call_user_code(method, **arguments)
            else:
                returned = call_user_code(method, *arguments)
        results = dict(leaves(returned))
        for name in results:
            if self.meanings.get(name) == "distribution":
                results[name] = tracker.distribution_behind(results[name])
        return results

    def _argument_values(self, observations: Sequence[Tensor], states: list[Tensor], mask: Tensor | None) -> Any:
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
                return self.open_mask(agents) if mask is None else mask
            return torch.full((agents,), 1.0 if word == "ones" else 0.0, dtype=self.dtype)

        return substitute(self.arguments, value_of)

    def _check_words(self) -> None:
        for word in self.words:
            if word not in (*ARGUMENT_WORDS, *sensor_keys(self.profile)):
                raise _bad_profile(
                    f"source.inputs has {word}, which is no observation's key and none of {', '.join(ARGUMENT_WORDS)}."
                )
        allowed_counts = (1, len(self.state_shapes)) if self.state_shapes else (0,)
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
            states = self._own_layout(self.zero_states(2))
            inputs = (find_input(self.module, lambda x: self._call([x], states), self.label),)
            for part in self.module.modules():
                part.training = False  # The trials may have switched it, and that must show when it is watched.
        else:
            example = ", ".join(["{shape: [8]}"] * max(count, 1))
            raise MissingKeyError(f"{self.label} does not record its observations.", {"observations": f"[{example}]"})
        if sum(one.key not in self.words for one in inputs) != count:
            raise _bad_profile(f"source.inputs must take each of the observations {', '.join(map(str, inputs))} once.")
        return inputs

    def _run_example(self, agents: int) -> dict[str, Any]:
        return self._call(example_observations(self.inputs, agents), self._own_layout(self.zero_states(agents)))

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
            watch(watched_call, tensors, self.label, self.module, self.profile.source.submodule or "")
            for_two, for_three = self._run_example(2), self._run_example(3)
        self.meanings = result_meanings(for_two, for_three, self.profile, self.label)
        if "distribution" in self.meanings.values():  # Now samples are traced back to their distributions.
            for_two, for_three = self._run_example(2), self._run_example(3)

        self.outputs = []
        for name, meaning in self._acting_results().items():
            label = f"The output {name} of {self.label}" if name else f"The output of {self.label}"
            self.outputs += result_outputs(meaning, for_two[name], for_three.get(name), self.reader, label)
            if meaning == "logits" and not self.profile.deterministic:
                self.findings += doubt_logits(for_three[name].reshape(3, -1), label)
        self._check_state_shapes(for_two)

    def _check_state_shapes(self, for_two: dict[str, Any]) -> None:
        returned = [list(getattr(state, "shape", ())) for state in self._next_states(for_two)]
        if returned != [list(state.shape) for state in self._own_layout(self.zero_states(2))]:
            raise _bad_profile(
                f"For 2 agents {self.label} returns the state {returned}, by source.outputs, but source.state is "
                f"{[list(shape) for shape in self.profile.source.state]}. They must agree, and be in the same order."
            )


def _bad_profile(message: str) -> InputError:
    return InputError(message, code="bad-profile")
