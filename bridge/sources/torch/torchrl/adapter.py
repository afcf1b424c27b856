"""Calling a TorchRL policy: its inputs are bound by key, and it runs as far as its distribution or Q-values."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import ProbabilisticTensorDictModule
from torch import Tensor, nn
from torchrl import modules
from torchrl.data import Bounded, Composite

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.findings import Finding
from bridge.messages import BLANK, flow_yaml
from bridge.policy import Input
from bridge.profile import Profile, Source
from bridge.sources.torch.adapter import ModuleAdapter
from bridge.sources.torch.observations import find_input, inputs_from_sensors, sensor_keys
from bridge.sources.torch.torchrl.heads import AgentAxis, HeadReader, deterministic_mode
from bridge.sources.torch.torchrl.plan import (
    BOOKKEEPING,
    EXPLORATION,
    RECURRENT,
    NestedKey,
    dotted,
    in_keys,
    make_plan,
    mask_key,
)
from bridge.sources.user_code import call_user_code
from bridge.sources.user_code.purity import example_observations

_IS_INIT = "is_init"


class TorchRLAdapter(ModuleAdapter):
    """The keys that the policy reads are sorted into `observation_keys`, `mask_keys` and `is_init_keys`."""

    def __init__(self, module: nn.Module, profile: Profile, label: str, *, true_forbids: bool = False) -> None:
        super().__init__(module, profile, label, true_forbids=true_forbids)
        self.plan = make_plan(module, _wanted_keys(profile.source), label)
        _always_project(module)
        self.agent_axis = _agent_axis(self.plan.body, profile, label)
        self.heads = HeadReader(self.plan.heads, self.agent_axis, profile, label)
        self._sort_keys()

        # The stock cells only zero their state at the start, as Unity does. Other modules need a flag in memory.
        read: set[NestedKey] = set()
        for step in self.plan.body:
            if not isinstance(step, (*RECURRENT, *EXPLORATION)):
                read.update(in_keys(step))
        self.reads_mask = not read.isdisjoint(self.mask_keys)
        self.has_started_flag = not read.isdisjoint(self.is_init_keys)
        self.state_shapes = self._find_state_shapes()
        if self.has_started_flag:
            self.state_shapes.append((1,))

        self.inputs = self._find_inputs()
        data = self._run_body(example_observations(self.inputs, 3), self.zero_states(3))
        self.outputs = self.heads.find_outputs(data)
        present = data.keys(include_nested=True)
        self.mask_shapes = {key: data[key].shape[1:] for key in self.mask_keys if key in present}
        self._report()

    def forward(
        self, observations: Sequence[Tensor], states: Sequence[Tensor], mask: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        data = self._run_body(observations, states, mask)
        next_states = [data[key] for key in self.plan.state_keys.values()]
        if self.has_started_flag:
            next_states.append(torch.ones_like(states[-1]))
        return self.heads.values(data), next_states

    def play(self, episode: Sequence[Tensor]) -> list[Array]:
        """Call the whole policy as a collector does. Any team mates see zeros."""
        parts = self._runnable_parts()
        actions = []
        states = self.zero_states(1)
        for step in range(len(episode[0])):
            observations = [self.agent_axis.among_zeros(values[step : step + 1]) for values in episode]
            data = self._tensordict(observations, states)
            for key in {*self.is_init_keys, (_IS_INIT,)}:
                data[key] = torch.full((1, 1), step == 0)
            for key, shape in self.mask_shapes.items():
                data[key] = torch.full((1, *shape), not self.true_forbids)
            with deterministic_mode():
                for part in parts:
                    data = call_user_code(part, data)
            states = [data[key] for key in self.plan.state_keys.values()]
            actions.append(self.heads.actions_taken(data))
        return [torch.cat(column).double().numpy() for column in zip(*actions, strict=True)]

    def _runnable_parts(self) -> list[Any]:
        """The whole policy if it can run on our inputs alone, and otherwise its modules that lead to an action."""
        # A value head in the same module may read keys that no action needs.
        has_all_keys = set(in_keys(self.module)) <= {*self.plan.input_keys, *self.plan.state_keys}
        has_bookkeeping = any(type(part) in BOOKKEEPING for part in self.module.modules())
        if has_all_keys and not has_bookkeeping:
            return [self.module]
        return [*self.plan.body, *self.heads.steps]

    def _sort_keys(self) -> None:
        """A key that the profile gives to a sensor is an observation, whatever it is called."""
        selector_masks = [mask_key(head.selector) for head in self.plan.heads]
        self.observation_keys: list[NestedKey] = []
        self.mask_keys: list[NestedKey] = []
        self.is_init_keys: list[NestedKey] = []
        for key in self.plan.input_keys:
            if dotted(key) in sensor_keys(self.profile):
                self.observation_keys.append(key)
            elif key[-1] == _IS_INIT:
                self.is_init_keys.append(key)
            elif key in selector_masks or key[-1] == "action_mask":
                self.mask_keys.append(key)
            else:
                self.observation_keys.append(key)

    def _tensordict(self, observations: Sequence[Tensor], states: Sequence[Tensor]) -> Any:
        values = {}
        for key, one, x in zip(self.observation_keys, self.inputs, observations, strict=True):
            values[key] = self.cast(one, x)
        for key, state in zip(self.plan.state_keys, states, strict=False):  # The started flag has no key.
            values[key] = state.to(self.dtype).clone()
        data = TensorDict(batch_size=[len(observations[0])])
        for key, value in values.items():
            data[key] = value > 0.5 if _is_named_mask(key) else value
        return data

    def _run_body(self, observations: Sequence[Tensor], states: Sequence[Tensor], mask: Tensor | None = None) -> Any:
        """Run the modules ahead of the heads, and return the tensordict that they have filled."""
        agents = len(observations[0])
        data = self._tensordict([self.agent_axis.repeat(x) for x in observations], states)
        for key in self.is_init_keys:
            if self.has_started_flag:
                data[key] = states[-1] < 0.5
            else:
                data[key] = torch.zeros(agents, 1, dtype=torch.bool)
        if self.reads_mask:
            for key in self.mask_keys:
                data[key] = self.agent_axis.repeat(self.mask_argument(agents, mask))
        with deterministic_mode():
            for step in self.plan.body:
                data = call_user_code(step, data)
        return data

    def _find_state_shapes(self) -> list[tuple[int, ...]]:
        """Those of the stock cells are read from them, and any others from `source.state`."""
        shapes: dict[NestedKey, tuple[int, ...]] = {}
        for step in self.plan.body:
            if isinstance(step, RECURRENT):
                shapes |= _cell_state_shapes(step)

        unknown = [key for key in self.plan.state_keys if key not in shapes]
        stated = self.profile.source.state
        if stated and not unknown:
            raise InputError(f"{self.label} has no memory of unknown shape. Remove source.state.", code="bad-profile")
        if len(stated) != len(unknown) or any(shape[0] != "batch" or "batch" in shape[1:] for shape in stated):
            raise MissingKeyError(
                f"{self.label} keeps {', '.join(map(dotted, unknown))} from step to step, and does not record the "
                "shapes.",
                {"source.state": flow_yaml([["batch", BLANK] for _ in unknown])},
            )
        for key, shape in zip(unknown, stated, strict=True):
            shapes[key] = tuple(map(int, shape[1:]))
        return [shapes[key] for key in self.plan.state_keys]

    def _find_inputs(self) -> tuple[Input, ...]:
        """One input for each of `observation_keys`, in that order."""
        names = [dotted(key) for key in self.observation_keys]
        if self.profile.observations is None and len(names) == 1:
            self.inputs = (Input((1,)),)  # The trials read only its type.

            def run(x: Tensor) -> object:
                return self.heads.values(self._run_body([x], self.zero_states(len(x))))

            found = find_input(self.module, run, self.label)
            return (dataclasses.replace(found, key=names[0]),)

        keys = sensor_keys(self.profile)
        fit_in_order = not keys and len(names) in (1, len(self.profile.read_sensors))
        if set(keys) != set(names) and not fit_in_order:
            raise MissingKeyError(
                f"{self.label} reads the keys {', '.join(names)}. Each needs a sensor, and each sensor one of them.",
                {"observations": flow_yaml([{"shape": BLANK, "key": name} for name in names])},
            )
        inputs = inputs_from_sensors(self.profile, len(names))
        if keys:
            return tuple(sorted(inputs, key=lambda one: names.index(one.key)))
        if any(sensor.key for sensor in self.profile.observations or ()):  # They give positions.
            return inputs
        return tuple(dataclasses.replace(one, key=name) for one, name in zip(inputs, names, strict=True))

    def _report(self) -> None:
        self.facts += [f"{dotted(key)} is kept in memory" for key in self.plan.state_keys]
        self.facts += [f"Unity's action mask takes the place of {dotted(key)}" for key in self.mask_keys]
        for key in filter(_is_named_mask, self.observation_keys):
            self.facts.append(f"{dotted(key)} is read as booleans, since it is named as a mask")
        if self.agent_axis.size:
            self.facts.append(f"this is agent {self.agent_axis.index} of {self.agent_axis.size}")
        if exploration := _modules_of_type([self.module], EXPLORATION):
            self.facts.append(f"the exploration noise of {type(exploration[0]).__name__} is left out")
        if not self.profile.deterministic and _modules_of_type(self.plan.body, ProbabilisticTensorDictModule):
            message = (
                f"{self.label} draws from a distribution before its last step, where no noise can be put, so that draw "
                "is always the deterministic one. Set `deterministic: true` to accept this."
            )
            self.findings.append(Finding("greedy-only", "warning", message))


def _wanted_keys(source: Source) -> list[str]:
    """The keys that the profile takes the actions from, if it names any."""
    if not source.action_keys and isinstance(source.outputs, dict):
        return [key for key, meaning in source.outputs.items() if meaning != "ignore"]
    return list(source.action_keys)


def _is_named_mask(key: NestedKey) -> bool:
    """`entity_mask` holds booleans, which a sensor sends as 0 and 1. `masked_position` does not."""
    return re.search(r"masks?(_|\d|$)", key[-1]) is not None


def _cell_state_shapes(step: Any) -> dict[NestedKey, tuple[int, ...]]:
    """The [layers, size] of each state of an LSTMModule or GRUModule, by its key."""
    cell = step.lstm if isinstance(step, modules.LSTMModule) else step.gru
    layers = 2 * cell.num_layers if cell.bidirectional else cell.num_layers
    keys = in_keys(step)  # The input, the hidden state, and an LSTM's cell state.
    shapes: dict[NestedKey, tuple[int, ...]] = {keys[1]: (layers, getattr(cell, "proj_size", 0) or cell.hidden_size)}
    if isinstance(step, modules.LSTMModule):
        shapes[keys[2]] = (layers, cell.hidden_size)
    return shapes


def _modules_of_type(steps: Sequence[nn.Module], kind: Any) -> list[Any]:
    found = []
    for step in steps:
        found += [part for part in step.modules() if isinstance(part, kind)]
    return found


def _always_project(module: nn.Module) -> None:
    """`safe=True` clamps only once it has seen a value out of bounds. Always to clamp is the same, with no branch."""
    for part in module.modules():
        spec = vars(part).get("_spec")
        specs: Any = [spec]
        if isinstance(spec, Composite):
            specs = spec.values(include_nested=True, leaves_only=True)
        for leaf in specs:
            if isinstance(leaf, Bounded):
                vars(leaf)["project"] = leaf._project


def _agent_axis(body: Sequence[Any], profile: Profile, label: str) -> AgentAxis:
    """Unity runs one agent at a time, and a multi-agent network wants them all on an axis of their own."""
    networks = _modules_of_type(body, modules.MultiAgentNetBase)
    size = networks[0].n_agents if networks else 0
    index = profile.source.agent
    sees_whole_team = any(len(sensor.shape) == 2 and sensor.shape[0] == size for sensor in profile.observations or ())
    if index is not None and (index >= size or sees_whole_team):
        raise InputError(f"source.agent is {index}, but {label} has no such agent. Correct it.", code="bad-profile")
    if not networks or sees_whole_team:
        return AgentAxis()
    if any(network.centralized for network in networks):
        raise UnsupportedError(
            f"{label} is centralized: each agent's action depends on what all {size} see, and Unity runs a model for "
            "one agent at a time. Train with centralized=False.",
            code="forward-mixes-agents",
        )
    if index is None and not all(network.share_params for network in networks):
        keys = {"source.agent": f"{BLANK}  # 0 to {size - 1}"}
        raise MissingKeyError(f"{label} has other weights for each of its {size} agents.", keys)
    return AgentAxis(size, index or 0)
