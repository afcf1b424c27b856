"""`Runner`: an ML-Agents model that decides for a changing set of agents, as Unity's ModelRunner does."""

import dataclasses
import math
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path

import numpy as np
import onnx

from bridge import contract
from bridge.arrays import Array
from bridge.behavior import Behavior
from bridge.errors import InputError
from bridge.runner.actions import Actions, branch_probabilities, choose
from bridge.runner.feeding import Observations, default_input, sensor_feed
from bridge.runner.masks import Masks, allowed_actions
from bridge.runner.reading import parse_model, read_model
from bridge.runner.session import Engine, open_engine
from bridge.runner.signature import MAX_ROW, Signature, read_signature

AgentIds = Iterable[Hashable] | Array | int

_SEE_CHECK = "`mlagents-bridge check` says what Unity does with it, and how to fix it."


class Runner:
    """Runs an ML-Agents ONNX model of format 3 or 2.

    `deterministic` is Unity's Deterministic Inference box; otherwise actions are sampled, repeatably if there is a
    `seed`. `branches` gives the sizes of the discrete branches, which format 2 does not record. Where Unity would
    leave the actions at zero or lose the memory in silence, this raises `InputError`.

    Set `engine` to have `act` call that function in place of `run`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | onnx.ModelProto,
        *,
        deterministic: bool = False,
        seed: int | None = None,
        branches: Sequence[int] | None = None,
    ) -> None:
        self._name = "The model"
        if isinstance(model, str | os.PathLike):
            self._name = os.fspath(model)
            model = read_model(Path(model))
        elif isinstance(model, bytes):
            model = parse_model(model, "The data")
        elif not isinstance(model, onnx.ModelProto):
            raise InputError(f"A Runner needs an ONNX file's path, its bytes or a ModelProto, not {type(model)}.")
        if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
            raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
        self.signature: Signature = read_signature(model)
        self.deterministic = deterministic
        self.memory_size: int = self.signature.memory_size
        self.engine: Engine | None = None

        signature = self.signature
        self._others = {name: value for name, value in signature.inputs.items() if name not in signature.sensor_inputs}
        # Format 2 has no deterministic outputs, so its greedy action is the one that it takes without noise.
        greedy = deterministic and signature.legacy
        self._continuous, self._discrete = signature.action_outputs(deterministic=deterministic and not greedy)
        if problem := self._problem():
            raise InputError(f"{self._name} {problem}. {_SEE_CHECK}", code="not-runnable")
        self.behavior: Behavior = dataclasses.replace(signature.behavior, branches=self._branches(branches))
        self._run = open_engine(model, seed=seed, quiet=greedy)
        self._noise = None if greedy else np.random.default_rng(seed)
        self._carried: dict[str, dict[Hashable, Array]] = {}
        if self.memory_size and contract.RECURRENT_IN in self._others:
            self._carried[contract.RECURRENT_IN] = {}
        if self.behavior.branches and contract.PREVIOUS_ACTION in self._others:
            self._carried[contract.PREVIOUS_ACTION] = {}

    def act(
        self,
        observations: Observations,
        masks: Masks | None = None,
        agent_ids: AgentIds | None = None,
        *,
        blocked: Masks | None = None,
    ) -> Actions:
        """Decide for some agents.

        `observations` has one array for each sensor, in `obs_i` order: [agents, n], [agents, entities, features] or
        [agents, C, H, W] in 0..1. `masks` is [agents, sum(branches)] or one array for each branch, with 1 for an
        allowed action. `blocked` is the opposite, and takes `DecisionSteps.action_mask` as it is. `agent_ids` says
        whose memory each row uses; without it, row i is agent i.
        """
        feed = sensor_feed(self.signature, observations)
        listed = None if agent_ids is None else _id_list(agent_ids)
        agents = len(next(iter(feed.values()))) if feed else 1 if listed is None else len(listed)
        ids = range(agents) if listed is None else listed
        if listed is not None and not len(listed) == len(set(listed)) == agents:
            raise InputError(f"`agent_ids` needs a different id for each of the {agents} rows, not {listed}.")
        if not agents:
            return self._decode({}, 0)
        allowed = allowed_actions(masks, blocked, agents, self.behavior.branches)
        for name, target in self._others.items():
            if name in self._carried:
                kept, blank = self._carried[name], np.zeros(target.row, target.dtype)
                feed[target.name] = np.array([kept.get(agent, blank) for agent in ids], target.dtype)
            elif name == contract.ACTION_MASKS and allowed is not None:
                feed[target.name] = allowed.astype(target.dtype, copy=False)
            else:
                feed[target.name] = default_input(name, target, agents, self._noise)

        outputs = self._step(feed, agents)
        actions = self._decode(outputs, agents)
        for name, kept in self._carried.items():
            if name == contract.RECURRENT_IN:
                rows = self._output(outputs, contract.RECURRENT_OUT, (agents, *self._others[name].row))
            else:
                rows = actions.discrete.copy()
            kept.update(zip(ids, rows, strict=True))
        return actions

    def reset(self, agent_ids: AgentIds | None = None) -> None:
        """Forget the memory of these agents, or of all. Call it when their episodes end."""
        ids = None if agent_ids is None else _id_list(agent_ids)
        for kept in self._carried.values():
            for agent in list(kept) if ids is None else ids:
                kept.pop(agent, None)

    def run(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """Every output for these inputs, under their names in the file. Nothing is arranged, decoded or remembered."""
        return dict(self._run(dict(feed)))

    def _step(self, feed: dict[str, Array], agents: int) -> Mapping[str, Array]:
        engine = self.engine or self._run
        if agents == 1 or not self.memory_size or not self.signature.legacy or contract.BATCH_SIZE in self._others:
            return engine(feed)
        # The recurrent cell in a format 2 file from PyTorch takes one agent at a time; Barracuda used to replace it.
        whole = {value.name for name, value in self._others.items() if name == contract.SEQUENCE_LENGTH}
        rows = [engine({n: a if n in whole else a[i : i + 1] for n, a in feed.items()}) for i in range(agents)]
        return {name: np.concatenate([np.atleast_1d(row[name]) for row in rows]) for name in rows[0]}

    def _decode(self, outputs: Mapping[str, Array], agents: int) -> Actions:
        branches = self.behavior.branches
        continuous = self._output(outputs, self._continuous, (agents, self.behavior.continuous))
        continuous = continuous.astype(np.float32, copy=False)
        if not (branches and self.signature.legacy):
            return Actions(continuous, self._output(outputs, self._discrete, (agents, len(branches))).astype(np.int32))
        # Some trainers of that time wrote only the last branch to `discrete_actions`, and all of them to `action`.
        name, shape = self._discrete, (agents, sum(branches))
        if np.shape(outputs.get(self.signature.outputs.get(contract.LEGACY_ACTION, ""), ())) == shape:
            name = name if np.shape(outputs.get(self.signature.outputs[name], ())) == shape else contract.LEGACY_ACTION
        probabilities = branch_probabilities(self._output(outputs, name, shape), branches)
        return Actions(continuous, choose(probabilities, self._noise), probabilities)

    def _output(self, outputs: Mapping[str, Array], name: str, shape: tuple[int, ...]) -> Array:
        if 0 in shape:
            return np.zeros(shape, np.float32)
        value = outputs.get(self.signature.outputs[name])
        found = getattr(value, "shape", None)
        if value is None or (found != shape and (*(found or ()), 1) != shape):
            raise InputError(
                f"{self._name} gives `{name}` the shape {found and list(found)} for {shape[0]} agents, where Unity "
                f"needs {list(shape)}. {_SEE_CHECK}",
                code="not-runnable",
            )
        return value if found == shape else value.reshape(shape)

    def _problem(self) -> str | None:
        """What stops this model from driving an agent at all."""
        signature, behavior = self.signature, self.signature.behavior
        if signature.number(contract.VERSION_NUMBER) not in (contract.LEGACY_FORMAT, contract.FORMAT):
            return f"is not an ML-Agents model: it has no `{contract.VERSION_NUMBER}` of 2 or 3"
        if unknown := [name for name in self._others if name not in contract.OTHER_INPUTS]:
            return f"has inputs that Unity cannot fill: {', '.join(unknown)}"
        if signature.unsized or not (behavior.continuous or behavior.branches):
            return "does not say how many actions it has"
        if min(behavior.branches, default=1) < 1 or max((behavior.continuous, *behavior.branches)) > MAX_ROW:
            return f"declares impossible actions: {behavior}"
        for name, value in self._others.items():
            if (
                len(value.dims) > 3
                or math.prod(max(n, 1) for n in value.row) > MAX_ROW
                or value.dtype.kind not in "biuf"
            ):
                return f"declares `{name}` as {value.dtype} {list(value.dims)}, which Unity cannot fill"
        needed = [self._continuous] * bool(behavior.continuous) + [self._discrete] * bool(behavior.branches)
        needed += [contract.RECURRENT_OUT] * bool(self.memory_size)
        if missing := [name for name in needed if name not in signature.outputs]:
            mode = ", so it cannot run in deterministic mode" if missing[0].startswith("deterministic") else ""
            return f"has no output `{missing[0]}`{mode}"
        memory = self._others.get(contract.RECURRENT_IN)
        if self.memory_size and memory and not signature.legacy and len(memory.dims) != 3:
            return f"declares `{contract.RECURRENT_IN}` as {list(memory.dims)}, so Unity would not carry its memory"
        return None

    def _branches(self, given: Sequence[int] | None) -> tuple[int, ...]:
        declared = self.signature.behavior.branches
        total, only_sum = sum(declared), self.signature.legacy
        if given is None:
            if only_sum and total > 1:
                raise InputError(
                    f"{self._name} is of format 2, which records that there are {total} discrete actions but not the "
                    f"branch sizes. Give them as in Behavior Parameters: `branches=[{total}]` if there is one branch.",
                    code="branches-needed",
                )
            return declared
        sizes = tuple(np.atleast_1d(given).tolist())
        valid = all(isinstance(size, int) and size > 0 for size in sizes)
        if not valid or (sum(sizes) != total if only_sum else sizes != declared):
            has = f"{total} discrete actions in all" if only_sum else f"the branches {list(declared)}"
            raise InputError(f"{self._name} has {has}, which does not fit `branches={list(sizes)}`.")
        return sizes


def _id_list(ids: AgentIds) -> list[Hashable]:
    if isinstance(ids, np.ndarray):
        return list(ids.ravel().tolist())
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
