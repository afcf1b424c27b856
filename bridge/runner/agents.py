"""`Runner`: an ML-Agents model that decides for a changing set of agents, as Unity's ModelRunner does."""

import dataclasses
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
from bridge.runner.actions import Actions, branch_probabilities, choose_actions
from bridge.runner.branches import read_branches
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
    `seed`. `branches` gives the sizes of the discrete branches, where a format 2 graph does not show them. Where
    Unity would leave the actions at zero or lose the memory in silence, this raises `InputError`.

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
        self._name = os.fspath(model) if isinstance(model, str | os.PathLike) else "The model"
        proto = _as_proto(model)
        if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
            raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
        signature = read_signature(proto)
        self.signature: Signature = signature
        self.deterministic = deterministic
        self.memory_size: int = signature.memory_size
        self.engine: Engine | None = None

        self._other_inputs = signature.other_inputs
        # Format 2 has no deterministic outputs, so its greedy action is the one that it takes without noise.
        without_noise = deterministic and signature.legacy
        self._continuous, self._discrete = signature.action_outputs(deterministic=deterministic and not without_noise)
        problem = _why_not_runnable(signature, self._continuous, self._discrete)
        if problem:
            raise InputError(f"{self._name} {problem}. {_SEE_CHECK}", code="not-runnable")
        self.behavior: Behavior = dataclasses.replace(signature.behavior, branches=self._branches(proto, branches))
        self._run = open_engine(proto, seed=seed, quiet=without_noise)
        self._noise = None if without_noise else np.random.default_rng(seed)
        # For each input that Unity carries from one decision to the next, each agent's last value.
        self._carried: dict[str, dict[Hashable, Array]] = {}
        if self.memory_size and contract.RECURRENT_IN in self._other_inputs:
            self._carried[contract.RECURRENT_IN] = {}
        if self.behavior.branches and contract.PREVIOUS_ACTION in self._other_inputs:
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
        ids = _ids_of_rows(feed, agent_ids)
        agents = len(ids)
        if not agents:
            return self._decode({}, 0)
        allowed = allowed_actions(masks, blocked, agents, self.behavior.branches)
        feed |= self._other_feed(ids, allowed)
        outputs = self._step(feed, agents)
        actions = self._decode(outputs, agents)
        self._carry(ids, outputs, actions)
        return actions

    def reset(self, agent_ids: AgentIds | None = None) -> None:
        """Forget the memory of these agents, or of all. Call it when their episodes end."""
        if agent_ids is None:
            for kept in self._carried.values():
                kept.clear()
            return
        for agent in _id_list(agent_ids):
            for kept in self._carried.values():
                kept.pop(agent, None)

    def run(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """Every output for these inputs, under their names in the file. Nothing is arranged, decoded or remembered."""
        return dict(self._run(dict(feed)))

    def _other_feed(self, ids: Sequence[Hashable], allowed: Array | None) -> dict[str, Array]:
        """The inputs that no sensor fills: what is carried for each agent, the masks and the noise."""
        feed = {}
        for name, target in self._other_inputs.items():
            if name in self._carried:
                kept = self._carried[name]
                blank = np.zeros(target.row, target.dtype)
                feed[target.name] = np.array([kept.get(agent, blank) for agent in ids], target.dtype)
            elif name == contract.ACTION_MASKS and allowed is not None:
                feed[target.name] = allowed.astype(target.dtype, copy=False)
            else:
                feed[target.name] = default_input(name, target, len(ids), self._noise)
        return feed

    def _carry(self, ids: Sequence[Hashable], outputs: Mapping[str, Array], actions: Actions) -> None:
        """Keep each agent's memory and previous action for its next decision."""
        for name, kept in self._carried.items():
            if name == contract.RECURRENT_IN:
                rows = self._output(outputs, contract.RECURRENT_OUT, (len(ids), *self._other_inputs[name].row))
            else:
                rows = actions.discrete.copy()
            kept.update(zip(ids, rows, strict=True))

    def _step(self, feed: dict[str, Array], agents: int) -> Mapping[str, Array]:
        engine = self.engine or self._run
        old_recurrent = self.memory_size and self.signature.legacy and contract.BATCH_SIZE not in self._other_inputs
        if agents == 1 or not old_recurrent:
            return engine(feed)
        # The recurrent cell in a format 2 file from PyTorch takes one agent at a time; Barracuda used to replace it.
        results = []
        for row in range(agents):
            one_agent = dict(feed)
            for name, value in self.signature.inputs.items():
                if name != contract.SEQUENCE_LENGTH:
                    one_agent[value.name] = feed[value.name][row : row + 1]
            results.append(engine(one_agent))
        joined = {}
        for name in results[0]:
            joined[name] = np.concatenate([np.atleast_1d(result[name]) for result in results])
        return joined

    def _decode(self, outputs: Mapping[str, Array], agents: int) -> Actions:
        branches = self.behavior.branches
        continuous = self._output(outputs, self._continuous, (agents, self.behavior.continuous))
        continuous = continuous.astype(np.float32, copy=False)
        if not (branches and self.signature.legacy):
            discrete = self._output(outputs, self._discrete, (agents, len(branches)))
            return Actions(continuous, discrete.astype(np.int32))
        # Some trainers of that time wrote only the last branch to `discrete_actions`, and all of them to `action`.
        name = self._discrete
        shape = (agents, sum(branches))
        if self._shape_of(outputs, name) != shape and self._shape_of(outputs, contract.LEGACY_ACTION) == shape:
            name = contract.LEGACY_ACTION
        probabilities = branch_probabilities(self._output(outputs, name, shape), branches)
        return Actions(continuous, choose_actions(probabilities, self._noise), probabilities)

    def _shape_of(self, outputs: Mapping[str, Array], name: str) -> tuple[int, ...] | None:
        value = outputs.get(self.signature.outputs.get(name, ""))
        return getattr(value, "shape", None)

    def _output(self, outputs: Mapping[str, Array], name: str, shape: tuple[int, ...]) -> Array:
        """An output in the shape that Unity needs. It may lack a last axis of size 1."""
        if 0 in shape:
            return np.zeros(shape, np.float32)
        found = self._shape_of(outputs, name)
        if found is None or (found != shape and (*found, 1) != shape):
            raise InputError(
                f"{self._name} gives `{name}` the shape {found and list(found)} for {shape[0]} agents, where Unity "
                f"needs {list(shape)}. {_SEE_CHECK}",
                code="not-runnable",
            )
        return outputs[self.signature.outputs[name]].reshape(shape)

    def _branches(self, model: onnx.ModelProto, given: Sequence[int] | None) -> tuple[int, ...]:
        """The sizes of the discrete branches: those `given`, if they fit the model, or else those that it shows."""
        declared = self.signature.behavior.branches
        total = sum(declared)
        if given is None:
            if not self.signature.legacy or total <= 1:
                return declared
            found = read_branches(model, self.signature)
            if found is None:
                raise InputError(
                    f"{self._name} is of format 2, which records that there are {total} discrete actions, and its "
                    "graph does not show the branch sizes. Give them as in Behavior Parameters: "
                    f"`branches=[{total}]` if there is one branch.",
                    code="branches-needed",
                )
            return found
        sizes = tuple(np.atleast_1d(given).tolist())
        valid = all(isinstance(size, int) and size > 0 for size in sizes)
        if self.signature.legacy:
            fits = valid and sum(sizes) == total
            has = f"{total} discrete actions in all"
        else:
            fits = valid and sizes == declared
            has = f"the branches {list(declared)}"
        if not fits:
            raise InputError(f"{self._name} has {has}, which does not fit `branches={list(sizes)}`.")
        return sizes


def _as_proto(model: str | os.PathLike[str] | bytes | onnx.ModelProto) -> onnx.ModelProto:
    if isinstance(model, str | os.PathLike):
        return read_model(Path(model))
    if isinstance(model, bytes):
        return parse_model(model, "The data")
    if not isinstance(model, onnx.ModelProto):
        raise InputError(f"A Runner needs an ONNX file's path, its bytes or a ModelProto, not {type(model)}.")
    return model


def _why_not_runnable(signature: Signature, continuous_output: str, discrete_output: str) -> str | None:
    """What stops a model from driving an agent at all, as the rest of a sentence that begins with its name."""
    behavior = signature.behavior
    if signature.number(contract.VERSION_NUMBER) not in (contract.LEGACY_FORMAT, contract.FORMAT):
        return f"is not an ML-Agents model: it has no `{contract.VERSION_NUMBER}` of 2 or 3"
    unknown = [name for name in signature.other_inputs if name not in contract.OTHER_INPUTS]
    if unknown:
        return f"has inputs that Unity cannot fill: {', '.join(unknown)}"
    if signature.unsized or not (behavior.continuous or behavior.branches):
        return "does not say how many actions it has"
    if min(behavior.branches, default=1) < 1 or max((behavior.continuous, *behavior.branches)) > MAX_ROW:
        return f"declares impossible actions: {behavior}"
    for name, value in signature.other_inputs.items():
        if len(value.dims) > 3 or not value.fillable:
            return f"declares `{name}` as {value.dtype} {list(value.dims)}, which Unity cannot fill"

    needed = []
    if behavior.continuous:
        needed.append(continuous_output)
    if behavior.branches:
        needed.append(discrete_output)
    if signature.memory_size:
        needed.append(contract.RECURRENT_OUT)
    for name in needed:
        if name not in signature.outputs:
            mode = ", so it cannot run in deterministic mode" if name.startswith("deterministic") else ""
            return f"has no output `{name}`{mode}"
    memory = signature.inputs.get(contract.RECURRENT_IN)
    if signature.memory_size and memory and not signature.legacy and len(memory.dims) != 3:
        return f"declares `{contract.RECURRENT_IN}` as {list(memory.dims)}, so Unity would not carry its memory"
    return None


def _ids_of_rows(feed: dict[str, Array], agent_ids: AgentIds | None) -> Sequence[Hashable]:
    """The agent in each row. A model without sensors decides for the agents named, or for one."""
    rows = len(next(iter(feed.values()))) if feed else 1
    if agent_ids is None:
        return range(rows)
    ids = _id_list(agent_ids)
    if not feed:
        rows = len(ids)
    if len(ids) != rows or len(set(ids)) != rows:
        raise InputError(f"`agent_ids` needs a different id for each of the {rows} rows, not {ids}.")
    return ids


def _id_list(ids: AgentIds) -> list[Hashable]:
    # The items of a torch tensor are equal only to themselves, so they would never find their memory again.
    if hasattr(ids, "__array__"):
        return list(np.asarray(ids).ravel().tolist())
    if isinstance(ids, Iterable) and not isinstance(ids, str):
        return list(ids)
    return [ids]
