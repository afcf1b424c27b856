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
from bridge.policy.inputs import within_bounds
from bridge.profile import Observation
from bridge.sources.torch.agent_calls import AgentRun, EntryPoint, argument_forms, entry_points, run_agent
from bridge.sources.torch.assemble import AdaptedModule
from bridge.sources.torch.noise import UNIFORM_LEVELS
from bridge.sources.torch.observations import weight_widths
from bridge.sources.torch.parts import child_modules, copy_agent, module_at, modules_beside
from bridge.sources.torch.plain import PlainAdapter
from bridge.sources.torch.same_actions import (
    PartActions,
    any_close,
    farthest_rows,
    is_close,
    same_continuous,
    same_discrete,
    same_through_noise,
)
from bridge.sources.user_code import undisturbed
from bridge.sources.user_code.purity import example_observations

_SAMPLES = 12
_LARGE_SCALES = np.geomspace(3, 1000, _SAMPLES)
# Uniform noise vanishes in the middle of its range, or else at its start. Any other noise is drawn many times.
_NOISY_LEVELS = (0.0, 0.5, UNIFORM_LEVELS[0])
_DRAWS_AT_EACH_LEVEL = 16
UNSEEN_STEPS = "steps in numpy, TorchScript or other methods"


@dataclass(frozen=True)
class AgentComparison:
    """How the part compares with the entry point called `entry`.

    `before` and `after` say what the agent does ahead of the part and behind it; both are empty if nothing was seen.
    `same_actions` is False too where the agent's results could not be compared. `within_noise` says that noise which
    could not be removed explains the difference, and that proves nothing.
    """

    entry: str
    same_actions: bool = False
    within_noise: bool = False
    before: str = ""
    after: str = ""

    @property
    def differs(self) -> bool:
        """Whether the part was seen to leave something out."""
        return bool(self.before or self.after)


@dataclass(frozen=True)
class _Observations:
    """What the agent may have been given in training, and what the model then gives the part. [samples, ...] each."""

    for_agent: list[Tensor]
    for_part: list[Tensor]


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
    # One entry point that acts as the part does outweighs any that differ.
    return max(comparisons, key=lambda one: (one.same_actions, one.differs), default=None)


class _Comparer:
    """Calls the entry points of `agent`, which is a copy, and compares them with the exported part."""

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
            if comparison := self._compare_entry(entry):
                comparisons.append(comparison)
        return comparisons

    def _compare_entry(self, entry: EntryPoint) -> AgentComparison | None:
        trials = self._compare_on_each(entry, self._usual_observations())
        if not trials:
            return self._compare_at_other_width(entry)
        # Training fed the agent in only one of these ways, so the one that agrees best counts.
        comparisons = [one for one in trials if one]
        best = max(comparisons, key=lambda one: (one.same_actions, one.within_noise, one.differs), default=None)
        if best and (best.same_actions or best.within_noise):
            # Only large values reach a clip. They come second, since an agent may fail on them.
            large = self._compare_on_each(entry, self._large_observations())
            if large and all(one and one.differs for one in large):
                return large[0]
        return best

    def _compare_on_each(self, entry: EntryPoint, ways: Iterator[_Observations]) -> list[AgentComparison | None]:
        """One comparison for each way to feed the agent in which it runs."""
        comparisons = []
        for observations in ways:
            if runs := self._run(entry, observations.for_agent, UNIFORM_LEVELS[0]):
                comparisons.append(self._compare(entry, runs, observations))
        return comparisons

    def _usual_observations(self) -> Iterator[_Observations]:
        """The ways to feed the agent. The profile may stand for steps outside it, or for its own first steps."""
        inputs = self.adapter.inputs
        examples = example_observations(inputs, _SAMPLES)
        if len(inputs) == 1 and inputs[0].layout:
            black, white = self.adapter.profile.read_sensors[0].range or (0, 1)
            pixels = black + examples[0] * (white - black)
            for image in (pixels, examples[0] * 255):
                yield _Observations([image], [pixels])
                if inputs[0].layout == "chw":
                    yield _Observations([image.permute(0, 2, 3, 1)], [pixels])
        else:
            yield _Observations(examples, examples)
        if preprocessed := self.adapted.preprocess(examples):
            yield _Observations(examples, preprocessed)

    def _large_observations(self) -> Iterator[_Observations]:
        """As `_usual_observations`, with values as large as the spaces allow. Pixels have no larger ones."""
        inputs = self.adapter.inputs
        if any(one.layout for one in inputs):
            return
        examples = example_observations(inputs, _SAMPLES)
        for index, one in enumerate(inputs):
            if one.categories:
                continue
            scales = _LARGE_SCALES.reshape([-1] + [1] * len(one.shape))
            low, high = _widest_range(self.adapter.profile.read_sensors)
            values = np.clip(examples[index].numpy() * scales, low, high)
            if one.bounds is not None:
                values = within_bounds(values, *one.bounds, one.whole)
            examples[index] = torch.tensor(values, dtype=torch.float32)
        if preprocessed := self.adapted.preprocess(examples):
            yield _Observations(preprocessed, preprocessed)
            yield _Observations(examples, preprocessed)
        else:
            yield _Observations(examples, examples)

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
        self, entry: EntryPoint, runs: Sequence[AgentRun], observations: _Observations
    ) -> AgentComparison | None:
        """Compare what the agent gave the part in these `runs`, and then what it returned."""
        if not self._involves_part(entry, runs):
            return None
        has_one_input = len(observations.for_part) == 1
        if has_one_input:
            for run, observation in zip(runs, observations.for_part[0], strict=True):
                if run.part_inputs and not any(_is_slice_of(x, observation) for x in run.part_inputs):
                    return AgentComparison(entry.label, before=self._describe_before(run))

        theirs = _stacked_results(runs)
        again = _stacked_results(self._run(entry, observations.for_agent, UNIFORM_LEVELS[1]))
        steady = {name: x for name, x in theirs.items() if name in again and is_close(x, again[name])}
        ours = self._part_actions(observations.for_part)
        verdicts = []
        within_noise = False
        if ours.continuous is not None:
            verdict = same_continuous(steady, ours, from_forward=entry.name == "forward")
            if noisy := _noisy_actions(entry, theirs, steady, ours):
                explained = self._noise_explains(entry, observations.for_agent, noisy, ours)
                within_noise = explained is True
                if explained is False:
                    verdict = False
                elif verdict is False:  # That was said of some other result.
                    verdict = None
            verdicts.append(verdict)
        if ours.indices is not None:
            verdict = same_discrete(steady, ours, ours.indices)
            if verdict is False and len(steady) < len(theirs):  # The choice may be a noisy result.
                verdict = None
            verdicts.append(verdict)

        if all(verdicts):
            return AgentComparison(entry.label, same_actions=True)
        if False in verdicts:
            operations = runs[0].operations_after
            return AgentComparison(entry.label, after=listing(operations, 5) if operations else UNSEEN_STEPS)
        if has_one_input and runs[0].part_inputs:
            return AgentComparison(entry.label, within_noise=within_noise)
        return None

    def _noise_explains(
        self, entry: EntryPoint, for_agent: Sequence[Tensor], names: Sequence[str], ours: PartActions
    ) -> bool | None:
        """Whether one of the results with these `names` is the part's action with noise. None if the agent fails."""
        actions = ours.continuous_forms()[0]
        rows = farthest_rows(actions)
        repeated = [x[rows * _DRAWS_AT_EACH_LEVEL] for x in for_agent]
        runs: list[AgentRun] = []
        for level in _NOISY_LEVELS:
            at_level = self._run(entry, repeated, level)
            if at_level and self._involves_part(entry, at_level):  # At a low level, epsilon-greedy only explores.
                runs += at_level

        results = _stacked_results(runs)
        verdicts = []
        for name, form in itertools.product(names, ours.continuous_forms()):
            if name in results and results[name].shape[1] == form.shape[1]:
                draws = results[name].reshape(-1, 2, form.shape[1])
                verdicts.append(same_through_noise(draws, form[rows]))
        return any(verdicts) if verdicts else None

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
            runs = self._run(entry, [observation], UNIFORM_LEVELS[0])
            if not runs:
                continue
            if runs[0].part_inputs and not _is_slice_of(runs[0].part_inputs[0], observation):
                return AgentComparison(entry.label, before=self._describe_before(runs[0]))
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

    def _part_actions(self, observations: Sequence[Tensor]) -> PartActions:
        """What the model does, with each row as the first step of an episode."""
        played = [self.adapter.play(row) for row in _rows(observations)]
        outputs = [np.concatenate(column) for column in zip(*played, strict=True)]
        continuous, indices = self.adapted.description.greedy(outputs)
        return PartActions(self.adapted.description, outputs, continuous, indices)


def _noisy_actions(
    entry: EntryPoint, theirs: dict[str, Array], steady: dict[str, Array], ours: PartActions
) -> list[str]:
    """The names of the results that may be the continuous action, and still have noise in them."""
    forms = ours.continuous_forms()
    names = [name for name, x in theirs.items() if x.shape == forms[0].shape]
    if entry.name != "forward" and forms[0].shape[1] > 1:
        names = names[:1]
    if any_close([steady[name] for name in names if name in steady], forms):
        return []
    return [name for name in names if name not in steady]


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
    starts = range(len(whole) - len(given) + 1)
    return any(is_close(given, whole[start : start + len(given)]) for start in starts)
