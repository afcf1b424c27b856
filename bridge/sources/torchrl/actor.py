"""A TorchRL policy: inputs bound by key, run as far as its distribution or Q-values."""

import dataclasses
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
from bridge.policy import Input
from bridge.profile import Profile
from bridge.sources.torch.actor import Actor
from bridge.sources.torch.observations import found_input, given_inputs, sensor_keys
from bridge.sources.torchrl.endings import Endings, Team, acting
from bridge.sources.torchrl.steps import BOOKKEEPING, EXPLORERS, RECURRENT, Key, dotted, mask_key, plan, reads
from bridge.sources.user_code.purity import examples

_IS_INIT = "is_init"


class KeyedActor(Actor):
    def __init__(self, module: nn.Module, profile: Profile, label: str) -> None:
        super().__init__(module, profile, label)
        source, sensed = profile.source, sensor_keys(profile)
        told = source.outputs if isinstance(source.outputs, dict) else {}
        self.plan = plan(module, source.action_keys or [key for key, word in told.items() if word != "ignore"], label)
        _always_project(module)
        self.team = _team(self.plan.body, profile, label)
        self.endings = Endings(self.plan.endings, self.team, profile, label)

        unsensed = [key for key in self.plan.free if dotted(key) not in sensed]
        at_choice = [mask_key(ending.chooser) for ending in self.plan.endings]
        self.starts = [key for key in unsensed if key[-1] == _IS_INIT]
        self.masks = [key for key in unsensed if key in at_choice or key[-1] == "action_mask"]
        self.keys = [key for key in self.plan.free if key not in (*self.starts, *self.masks)]
        readers = [step for step in self.plan.body if not isinstance(step, (*RECURRENT, *EXPLORERS))]
        self.reads_mask = any(key in reads(step) for step in readers for key in self.masks)
        # The stock cells only zero their state at the start, as Unity does. Other steps are told by a flag in memory.
        self.flagged = any(key in reads(step) for step in readers for key in self.starts)

        self.state_shapes = self._state_shapes() + [(1,)] * self.flagged
        self.inputs = self._inputs()
        data = self._run(examples(self.inputs, 3), self.zero_states(3))
        self.outputs = self.endings.outputs(data)
        self.mask_shapes = {key: data[key].shape[1:] for key in self.masks if key in data.keys(True)}
        self._report()

    def forward(
        self, observations: Sequence[Tensor], states: Sequence[Tensor], mask: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        data = self._run(observations, states, mask)
        flag = [torch.ones_like(states[-1])] if self.flagged else []
        return self.endings.values(data), [*(data[key] for key in self.plan.carried.values()), *flag]

    def play(self, episode: Sequence[Tensor]) -> list[Array]:
        """The whole policy, called as a collector calls it. Any team mates see zeros."""
        steps, states = [], self.zero_states(1)
        # A value head in the same module may read keys that no action needs.
        whole = all(key in (*self.plan.free, *self.plan.carried) for key in reads(self.module))
        whole = whole and not any(type(part) in BOOKKEEPING for part in self.module.modules())
        for step in range(len(episode[0])):
            data = self._data([self.team.alone(values[step : step + 1]) for values in episode], states)
            for key in {*self.starts, (_IS_INIT,)}:
                data[key] = torch.full((1, 1), step == 0)
            for key, shape in self.mask_shapes.items():
                data[key] = torch.ones(1, *shape, dtype=torch.bool)
            with acting():
                for part in [self.module] if whole else [*self.plan.body, *self.endings.steps]:
                    data = part(data)
            states = [data[key] for key in self.plan.carried.values()]
            steps.append(self.endings.taken(data))
        return [torch.cat(column).double().numpy() for column in zip(*steps, strict=True)]

    def _data(self, observations: Sequence[Tensor], states: Sequence[Tensor]) -> Any:
        data = TensorDict(batch_size=[len(observations[0])])
        typed = [self.typed(one, x) for one, x in zip(self.inputs, observations, strict=True)]
        kept = [state.to(self.dtype).clone() for state in states]
        for key, value in [*zip(self.keys, typed, strict=True), *zip(self.plan.carried, kept, strict=False)]:
            data[key] = value > 0.5 if "mask" in key[-1] else value
        return data

    def _run(self, observations: Sequence[Tensor], states: Sequence[Tensor], mask: Tensor | None = None) -> Any:
        agents = len(observations[0])
        data = self._data([self.team.spread(x) for x in observations], states)
        for key in self.starts:
            data[key] = states[-1] < 0.5 if self.flagged else torch.zeros(agents, 1, dtype=torch.bool)
        for key in self.masks if self.reads_mask else ():
            data[key] = self.team.spread(self.open_mask(agents) if mask is None else mask)
        with acting():
            for step in self.plan.body:
                data = step(data)
        return data

    def _state_shapes(self) -> list[tuple[int, ...]]:
        known: dict[Key, tuple[int, ...]] = {}
        for step in (step for step in self.plan.body if isinstance(step, RECURRENT)):
            cell = step.lstm if isinstance(step, modules.LSTMModule) else step.gru
            sizes = (getattr(cell, "proj_size", 0) or cell.hidden_size, cell.hidden_size)
            layers = cell.num_layers * (1 + cell.bidirectional)
            known |= {key: (layers, size) for key, size in zip(reads(step)[1:], sizes, strict=False)}
        own, said = [key for key in self.plan.carried if key not in known], self.profile.source.state
        if len(said) != len(own) or any(shape[0] != "batch" or "batch" in shape[1:] for shape in said):
            if not own:
                raise InputError(
                    f"{self.label} has no memory of unknown shape. Remove source.state.", code="bad-profile"
                )
            raise MissingKeyError(
                f"{self.label} keeps {', '.join(map(dotted, own))} from step to step, and does not record the shapes.",
                {"source.state": f"[{', '.join(['[batch, 64]'] * len(own))}]"},
            )
        known |= {key: tuple(map(int, shape[1:])) for key, shape in zip(own, said, strict=True)}
        return [known[key] for key in self.plan.carried]

    def _inputs(self) -> tuple[Input, ...]:
        names, sensed = [dotted(key) for key in self.keys], sensor_keys(self.profile)
        if self.profile.observations is None and len(names) == 1:
            self.inputs = (Input((1,)),)

            def run(x: Tensor) -> object:
                return self.endings.values(self._run([x], self.zero_states(len(x))))

            return (dataclasses.replace(found_input(self.module, run, self.label), key=names[0]),)
        count = len(self.profile.read_sensors)
        if set(sensed) != set(names) and (sensed or len(names) not in (1, count)):
            raise MissingKeyError(
                f"{self.label} reads the keys {', '.join(names)}. Each needs a sensor, and each sensor one of them.",
                {"observations": f"[{', '.join(f'{{shape: [8], key: {name}}}' for name in names)}]"},
            )
        inputs = given_inputs(self.profile, len(names))
        if sensed:
            return tuple(sorted(inputs, key=lambda one: names.index(one.key)))
        places = any(sensor.key for sensor in self.profile.observations or ())
        return (
            inputs
            if places
            else tuple(dataclasses.replace(one, key=name) for one, name in zip(inputs, names, strict=True))
        )

    def _report(self) -> None:
        self.facts += [f"{dotted(key)} is kept in memory" for key in self.plan.carried]
        self.facts += [f"Unity's action mask takes the place of {dotted(key)}" for key in self.masks]
        self.facts += [f"this is agent {self.team.index} of {self.team.size}"] * bool(self.team.size)
        if explorers := [type(part).__name__ for part in self.module.modules() if isinstance(part, EXPLORERS)]:
            self.facts.append(f"the exploration noise of {explorers[0]} is left out")
        parts = [part for step in self.plan.body for part in step.modules()]
        if not self.profile.deterministic and any(isinstance(part, ProbabilisticTensorDictModule) for part in parts):
            message = (
                f"{self.label} draws from a distribution before its last step, where no noise can be put, so that draw "
                "is always the deterministic one. Set `deterministic: true` to accept this."
            )
            self.findings.append(Finding("greedy-only", "warning", message))


def _always_project(module: nn.Module) -> None:
    """`safe=True` clamps only once it has seen a value out of bounds. Always to clamp is the same, with no branch."""
    for part in module.modules():
        spec = vars(part).get("_spec")
        for leaf in spec.values(True, True) if isinstance(spec, Composite) else [spec]:
            if isinstance(leaf, Bounded):
                vars(leaf)["project"] = leaf._project


def _team(body: Sequence[Any], profile: Profile, label: str) -> Team:
    """Unity runs one agent at a time, and a multi-agent network wants them all on an axis of their own."""
    nets = [part for step in body for part in step.modules() if isinstance(part, modules.MultiAgentNetBase)]
    index, size = profile.source.agent, nets[0].n_agents if nets else 0
    whole_team = any(len(sensor.shape) == 2 and sensor.shape[0] == size for sensor in profile.observations or ())
    if index is not None and (index >= size or whole_team):
        raise InputError(f"source.agent is {index}, but {label} has no such agent. Correct it.", code="bad-profile")
    if not nets or whole_team:
        return Team()
    if any(net.centralized for net in nets):
        raise UnsupportedError(
            f"{label} is centralized: each agent's action depends on what all {size} see, and Unity runs a model for "
            "one agent at a time. Train with centralized=False.",
            code="forward-mixes-agents",
        )
    if index is None and not all(net.share_params for net in nets):
        raise MissingKeyError(f"{label} has other weights for each of its {size} agents.", {"source.agent": "0"})
    return Team(size, index or 0)
