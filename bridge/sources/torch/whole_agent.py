"""Comparing an exported `submodule` or `method` with the whole agent that it was taken from."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.errors import InputError
from bridge.messages import listing
from bridge.policy import Discrete
from bridge.policy.inputs import within_bounds
from bridge.profile import Observation
from bridge.sources.torch.agent_calls import AgentRun, EntryPoint, argument_forms, entry_points, run_agent
from bridge.sources.torch.assemble import AdaptedModule
from bridge.sources.torch.noise import UNIFORM_LEVELS
from bridge.sources.torch.observations import weight_widths
from bridge.sources.torch.parts import child_modules, copy_agent, module_at, modules_beside
from bridge.sources.torch.plain import PlainAdapter
from bridge.sources.user_code import undisturbed
from bridge.sources.user_code.purity import example_observations

_SAMPLES = 12
_LARGE_SCALES = np.geomspace(3, 1000, _SAMPLES)
UNSEEN_STEPS = "steps in numpy, TorchScript or other methods"


@dataclass(frozen=True)
class AgentComparison:
    """How the part compares with the entry point called `entry`.

    `before` and `after` say what the agent does ahead of the part and behind it; both are empty if nothing was seen.
    `same_actions` is False too where the agent's results could not be compared.
    """

    entry: str
    same_actions: bool = False
    before: str = ""
    after: str = ""

    @property
    def differs(self) -> bool:
        """Whether the part was seen to leave something out."""
        return bool(self.before or self.after)


def compare_with_agent(agent: Any, name: str, adapted: AdaptedModule) -> AgentComparison | None:
    """Run a copy of `agent` beside its exported part. None if it has no way to act that we can call."""
    source = adapted.adapter.profile.source
    if not isinstance(adapted.adapter, PlainAdapter) or not entry_points(agent, source, name):
        return None
    try:
        duplicate = copy_agent(agent)
    except InputError:
        return None
    if module_at(duplicate, source.submodule, name) is module_at(agent, source.submodule, name):
        return None  # It lies in something that cannot be copied, and a call might change it.

    comparer = _Comparer(duplicate, name, adapted, adapted.adapter)
    entries = entry_points(duplicate, source, name)
    # What a method such as `act` returns is what the environment got, so it counts for more than `forward`.
    acting = [entry for entry in entries if entry.name != "forward"]
    with undisturbed():
        comparisons = comparer.compare_all(acting)
        if not any(one.same_actions or one.differs for one in comparisons):
            comparisons += comparer.compare_all([entry for entry in entries if entry.name == "forward"])
    return _best(comparisons)


def _best(comparisons: Sequence[AgentComparison]) -> AgentComparison | None:
    """The comparison to report. One entry point that acts as the part does outweighs any that differ."""
    return max(comparisons, key=lambda one: (one.same_actions, one.differs), default=None)


class _Comparer:
    def __init__(self, agent: Any, name: str, adapted: AdaptedModule, adapter: PlainAdapter) -> None:
        self.agent = agent
        self.adapted = adapted
        self.adapter = adapter
        self.source = adapter.profile.source
        self.part = EntryPoint(
            adapter.label, module_at(agent, self.source.submodule, name), self.source.method or "forward"
        )

    def compare_all(self, entries: Sequence[EntryPoint]) -> list[AgentComparison]:
        comparisons = []
        for entry in entries:
            own = self._compare_pairs(entry, self._observation_pairs())
            best = _best([one for one in own if one]) if own else self._compare_at_other_width(entry)
            if best and best.same_actions:
                # Only large values reach a clip. They come second, since an agent may fail on them.
                large = self._compare_pairs(entry, self._large_pairs())
                if large and all(one and one.differs for one in large):
                    best = large[0]
            if best:
                comparisons.append(best)
        return comparisons

    def _compare_pairs(
        self, entry: EntryPoint, pairs: Iterator[tuple[list[Tensor], list[Tensor]]]
    ) -> list[AgentComparison | None]:
        """One comparison for each pair of observations on which the agent runs."""
        comparisons = []
        for for_agent, for_part in pairs:
            if runs := self._run(entry, for_agent, UNIFORM_LEVELS[0]):
                comparisons.append(self._compare(entry, runs, for_agent, for_part))
        return comparisons

    def _large_pairs(self) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """As `_observation_pairs`, with values as large as the spaces allow. Pixels have no larger ones."""
        inputs = self.adapter.inputs
        if any(one.layout for one in inputs):
            return
        examples = example_observations(inputs, _SAMPLES)
        for index, one in enumerate(inputs):
            if one.categories:
                continue
            values = examples[index].numpy() * _LARGE_SCALES.reshape(-1, *(1 for _ in one.shape))
            values = values.clip(*_widest_range(self.adapter.profile.read_sensors))
            if one.bounds is not None:
                values = within_bounds(values, *one.bounds, one.whole)
            examples[index] = torch.tensor(values, dtype=torch.float32)
        if preprocessed := self.adapted.preprocess(examples):
            yield preprocessed, preprocessed
            yield examples, preprocessed
        else:
            yield examples, examples

    def _observation_pairs(self) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """What the agent may have been given in training, each with what the model then gives the part.

        The profile may stand for steps outside the agent, or for the agent's own first steps.
        """
        inputs = self.adapter.inputs
        examples = example_observations(inputs, _SAMPLES)
        if len(inputs) == 1 and inputs[0].layout:
            low, high = self.adapter.profile.read_sensors[0].range or (0, 1)
            pixels = [low + examples[0] * (high - low)]
            for image in (pixels[0], examples[0] * 255):
                yield [image], pixels
                if inputs[0].layout == "chw":
                    yield [image.permute(0, 2, 3, 1)], pixels
        else:
            yield examples, examples
        if preprocessed := self.adapted.preprocess(examples):
            yield examples, preprocessed

    def _run(self, entry: EntryPoint, observations: Sequence[Tensor], uniform: float) -> list[AgentRun]:
        """A run for each row, with the first form of arguments that works; none if no form does."""
        forms_by_row = []
        for row in _rows(observations):
            single = self.adapter.cast(self.adapter.inputs[0], row[0]) if len(row) == 1 else None
            like_part = functools.partial(self.adapter.first_arguments, row)
            forms_by_row.append(list(argument_forms(entry, single, like_part)))
        for form in range(len(forms_by_row[0])):
            runs = []
            for forms in forms_by_row:
                run = run_agent(self.agent, entry, forms[form](), self.part, uniform)
                if run is None:
                    break
                runs.append(run)
            else:
                return runs
        return []

    def _compare(
        self, entry: EntryPoint, runs: Sequence[AgentRun], for_agent: list[Tensor], for_part: list[Tensor]
    ) -> AgentComparison | None:
        if not self._involves_part(entry, runs):
            return None
        if len(for_part) == 1:
            for run, observation in zip(runs, for_part[0], strict=True):
                if run.part_inputs and not any(_is_slice_of(x, observation) for x in run.part_inputs):
                    return AgentComparison(entry.label, before=self._describe_before(run))

        theirs = _stacked_results(runs)
        again = _stacked_results(self._run(entry, for_agent, UNIFORM_LEVELS[1]))
        steady = {key: x for key, x in theirs.items() if key in again and _close(x, again[key])}
        continuous, indices, raw = self._our_results(for_part)
        verdicts = []
        if continuous is not None:
            verdicts.append(self._same_continuous(entry, steady, continuous, raw))
        if indices is not None:
            verdicts.append(self._same_discrete(steady, indices, raw))
        if all(verdicts):
            return AgentComparison(entry.label, same_actions=True)
        if False not in verdicts or len(steady) < len(theirs):  # Noise is left, or no result is shaped as an action.
            saw_input = len(for_part) == 1 and bool(runs[0].part_inputs)
            return AgentComparison(entry.label) if saw_input else None
        if runs[0].operations_after:
            return AgentComparison(entry.label, after=listing(runs[0].operations_after, 5))
        return AgentComparison(entry.label, after=UNSEEN_STEPS)

    def _involves_part(self, entry: EntryPoint, runs: Sequence[AgentRun]) -> bool:
        if any(run.part_inputs for run in runs):
            return True
        if entry.name == "forward" and entry.owner is self.part.owner:
            return False  # The exported method may be what follows `forward`.
        if isinstance(self.part.owner, torch.jit.ScriptModule):  # It hides its calls.
            return True
        return any(id(weight) in runs[0].weights_used for weight in self.part.owner.parameters())

    def _compare_at_other_width(self, entry: EntryPoint) -> AgentComparison | None:
        """An agent that cannot take the part's observation, and runs the part on another, has a trunk ahead of it."""
        inputs = self.adapter.inputs
        has_indices = any(sensor.categories for sensor in self.adapter.profile.read_sensors)
        if len(inputs) > 1 or has_indices:
            return None
        widths = weight_widths(nn.ModuleList(self._modules().values()))[:12]
        sums = [a + b for a, b in itertools.combinations_with_replacement(widths, 2)]
        for width in dict.fromkeys([*widths, *sums]):
            observation = torch.randn(1, width)
            for run in self._run(entry, [observation], UNIFORM_LEVELS[0]):
                if run.part_inputs and not _is_slice_of(run.part_inputs[0], observation):
                    return AgentComparison(entry.label, before=self._describe_before(run))
                return None
        return None

    def _modules(self) -> dict[str, nn.Module]:
        """The agent's modules other than the part, by path. For a method, all of them."""
        if self.source.submodule:
            return modules_beside(self.agent, self.source.submodule)
        return child_modules(self.agent)

    def _describe_before(self, run: AgentRun) -> str:
        used = []
        for path, module in self._modules().items():
            if any(id(weight) in run.weights_before for weight in (*module.parameters(), *module.buffers())):
                used.append(path)
        return listing(used) if used else "arithmetic on the observation"

    def _our_results(self, observations: Sequence[Tensor]) -> tuple[Array | None, Array | None, list[Array]]:
        """The model's greedy actions, and the part's outputs, with each row as the first step of an episode."""
        played = [self.adapter.play(row) for row in _rows(observations)]
        raw = [np.concatenate(column) for column in zip(*played, strict=True)]
        return *self.adapted.description.greedy(raw), raw

    def _same_continuous(
        self, entry: EntryPoint, theirs: dict[str, Array], actions: Array, raw: Sequence[Array]
    ) -> bool | None:
        """None if it is not clear which result is the action."""
        limits = self.adapter.profile.actions
        final = [actions]
        if limits.low is not None and limits.high is not None and np.size(limits.low) in (1, actions.shape[1]):
            final.append(np.clip(actions, limits.low, limits.high))
        # The profile's squash and bounds may be the work of the training loop, so the part's own output counts too.
        first_output = raw[self.adapted.description.members[0][0]]
        final += [first_output, first_output[:, : actions.shape[1]]]
        sized = [x for x in theirs.values() if x.shape == actions.shape]
        candidates = list(theirs.values())
        if sized and (entry.name != "forward" or actions.shape[1] == 1):
            candidates = sized[:1]  # The action may be followed by the mean that it came from.
        if any(_close(x, ours) for x, ours in itertools.product(candidates, final)):
            return True
        if actions.shape[1] == 1 and any(_close(x, ours) for x, ours in itertools.product(sized, final)):
            return None  # A single action and a value cannot be told apart, and either may come first.
        return False if sized else None

    def _same_discrete(self, theirs: dict[str, Array], indices: Array, raw: Sequence[Array]) -> bool | None:
        """Each head's choices or scores must be among the results. None if no result has the size of either."""
        description = self.adapted.description
        # Choices are whole numbers, which tells them from a value. Several results may hold one branch each.
        choices = [x for x in theirs.values() if (x == x.round()).all()]
        if choices and any(_close(x, indices) for x in (*choices, np.concatenate(choices, 1))):
            return True
        verdicts: list[bool | None] = []
        for head, members in zip(description.heads, description.members, strict=True):
            if isinstance(head, Discrete):
                index = members[0]
                sized = [x for x in theirs.values() if x.shape == raw[index].shape]
                meaning = description.outputs[index].meaning
                same = any(_same_scores(x, raw[index], meaning, head) for x in sized)
                verdicts.append(same if sized else None)
        if all(verdicts):
            return True
        has_choices = any(x.shape == indices.shape for x in choices)
        return False if has_choices or False in verdicts else None


def _widest_range(sensors: Sequence[Observation]) -> tuple[float, float]:
    """The lowest and the highest value that the profile allows in any sensor."""
    lows, highs = [], []
    for sensor in sensors:
        lows.append(-np.inf if sensor.low is None else np.min(sensor.low))
        highs.append(np.inf if sensor.high is None else np.max(sensor.high))
    return min(lows, default=-np.inf), max(highs, default=np.inf)


def _rows(observations: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Each agent's observations, as a batch of one."""
    for index in range(len(observations[0])):
        yield [x[index : index + 1] for x in observations]


def _same_scores(theirs: Array, ours: Array, meaning: str, head: Discrete) -> bool:
    """Whether each branch has the same best action and, if it is sampled, the same odds."""
    if meaning == "indices":
        return _close(theirs, ours)
    ends = np.cumsum(head.branches)[:-1]
    for their_part, our_part in zip(np.split(theirs, ends, 1), np.split(ours, ends, 1), strict=True):
        if (their_part.argmax(1) != our_part.argmax(1)).any():
            return False
        odds = our_part if meaning == "probs" else _softmax(our_part)
        if head.samples and not (_close(their_part, odds) or _close(_softmax(their_part), odds)):
            return False
    return True


def _softmax(logits: Array) -> Array:
    return torch.from_numpy(logits).softmax(1).numpy()


def _stacked_results(runs: Sequence[AgentRun]) -> dict[str, Array]:
    """Each result as [samples, n], if every run has it."""
    if not runs:
        return {}
    stacked = {}
    for key, first in runs[0].results.items():
        values = [run.results.get(key, np.zeros(0)) for run in runs]
        if first.size and all(x.shape == first.shape for x in values):
            stacked[key] = np.stack(values)
    return stacked


def _is_slice_of(given: Array, observation: Tensor) -> bool:
    """Whether `given` is a run of the observation's values. An agent may keep the rest for its critic."""
    whole = observation.double().numpy().ravel()
    return any(_close(given, whole[start : start + len(given)]) for start in range(len(whole) - len(given) + 1))


def _close(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-4)
