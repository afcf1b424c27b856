"""What a plain module's results are, from `source.outputs` and from runs for two agents and for three."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.distributions import Distribution

from bridge.errors import InputError, UnsupportedError
from bridge.findings import Finding
from bridge.messages import BLANK, flow_yaml
from bridge.profile import Profile
from bridge.sources.bare.outputs import DISCRETE, SCORES, SPREADS, Output, match_meanings
from bridge.sources.torch.arguments import UnknownCallError
from bridge.sources.torch.distributions import DistributionReader
from bridge.sources.torch.samples import SampleTracker

_MEANINGS = "actions, mean, log_std, std, mean_log_std, logits, probs, q_values, indices, distribution, state or ignore"


class UnknownOutputsError(UnknownCallError):
    """`words` has the meaning of each result as far as a run shows it, and otherwise a blank."""

    words: list[str]


def stated_meanings(results: Mapping[str, Any], profile: Profile) -> dict[str, str] | None:
    """The meaning of each result by its name, or None if `source.outputs` does not fit them."""
    names, stated = list(results), profile.source.outputs
    if stated is None and all(isinstance(value, Distribution) for value in results.values()):
        stated = "distribution"
    if isinstance(stated, str) and stated in (*DISCRETE, "distribution"):  # One result for each branch.
        return dict.fromkeys(names, stated)
    pairs = match_meanings(stated, names, nested=True)
    if isinstance(stated, dict) and all(name in names for name, _ in pairs):
        return dict.fromkeys(names, "ignore") | dict(pairs)
    if pairs and [name for name, _ in pairs] == names:
        return dict(pairs)
    return None


def ask_for_outputs(
    for_two: Mapping[str, Any], for_three: Mapping[str, Any], words: list[str], profile: Profile, label: str
) -> UnknownOutputsError:
    """The question for a profile whose `outputs` is missing or does not fit. Its line is untried, so it is blank."""
    shapes = [f"{name} {_agent_shape(for_two[name], for_three.get(name))}".strip() for name in for_two]
    problem = "has other outputs than source.outputs lists"
    if profile.source.outputs is None:
        problem = "does not record what its outputs mean"
    blanks = [BLANK for _ in words] if len(words) > 1 else BLANK
    error = UnknownOutputsError(
        f"{label} {problem}. For each agent it gives: {', '.join(shapes)}. Each is one of {_MEANINGS}.",
        {"source.outputs": flow_yaml(blanks)},
    )
    error.words = words
    return error


def evident_meanings(for_two: Mapping[str, Any], tracker: SampleTracker, states: Sequence[Tensor]) -> list[str]:
    """What a run for two agents shows of each result. `states` are those that the module was given."""
    distributions: list[Distribution] = []
    state_shapes = [state.shape for state in states]
    words = []
    for value in for_two.values():
        origin = tracker.distribution_behind(value)
        if isinstance(origin, Distribution):
            words.append("ignore" if origin in distributions else "distribution")
            distributions.append(origin)
        elif not isinstance(value, Tensor) or id(value) in tracker.log_probs:
            words.append("ignore")
        elif state_shapes and value.shape == state_shapes[0]:
            words.append("state")
            state_shapes.pop(0)
        else:
            words.append(BLANK)
    for index, value in enumerate(for_two.values()):
        # Beside a distribution, one number for each agent is a value or a summed log-probability.
        if distributions and words[index] == BLANK and value.numel() <= 2:
            words[index] = "ignore"
    return words


def result_outputs(meaning: str, for_two: Any, for_three: Any, reader: DistributionReader, label: str) -> list[Output]:
    """Check that one result can have its `meaning`, and describe it. A distribution gives one output a parameter."""
    if meaning == "distribution":
        if not isinstance(for_two, Distribution):
            fix = "Only a distribution, or what its sample() gave with no change, can. Correct source.outputs."
            raise _wrong_meaning(label, f"is a {type(for_two).__name__}", meaning, fix)
        _check_agents_axis(reader.first_parameter(for_two), reader.first_parameter(for_three), label)
        return reader.outputs(for_two)

    if not isinstance(for_two, Tensor):
        fix = "Call it `distribution`." if isinstance(for_two, Distribution) else "Correct source.outputs."
        raise _wrong_meaning(label, f"is a {type(for_two).__name__}", meaning, fix)
    if meaning in SPREADS and for_two.shape == for_three.shape:  # The same for all agents.
        return [Output(meaning, for_two.numel())]
    _check_agents_axis(for_two, for_three, label)
    if meaning != "indices" and not for_two.is_floating_point():
        raise _wrong_meaning(label, "holds whole numbers", meaning, "Call it `indices`.")
    if meaning == "probs" and (for_two.min() < 0 or for_two.max() > 1):
        raise _wrong_meaning(label, "has values outside 0..1", meaning, "Call it `logits`.")

    width = for_two.numel() // 2
    if meaning in SCORES and for_two.ndim > 2 and for_two.shape[-1] not in (1, width):  # A row for each branch.
        branch_size = for_two.shape[-1]
        return [Output(meaning, width, branches=(branch_size,) * (width // branch_size))]
    return [Output(meaning, width)]


def doubt_logits(logits: Tensor, label: str) -> list[Finding]:
    """Warn if what the profile calls logits, [agents, n], adds up to one in each branch."""
    sums = logits.sum(1)
    branches = sums[0].round().clamp_min(1)
    if not (logits.min() >= 0 and logits.max() <= 1 and (sums - branches).abs().max() < 1e-4):
        return []
    message = (
        f"{label} is read as `logits`, but looks like the result of a softmax, and a second one flattens the odds. "
        "Call it `probs`, unless training too took these values as logits."
    )
    return [Finding("logits-doubted", "warning", message)]


def _check_agents_axis(for_two: Tensor, for_three: Tensor, label: str) -> None:
    """Refuse a result whose first axis is not the agents'. Axes of size one, such as time, may come before it."""
    leading = (for_two.squeeze().shape[:1], for_three.squeeze().shape[:1])
    if leading != ((2,), (3,)) or for_two.numel() * 3 != for_three.numel() * 2:
        raise UnsupportedError(
            f"{label} is {list(for_two.shape)} for 2 agents and {list(for_three.shape)} for 3. Unity sends a batch of "
            "agents on axis 0. Export a part that keeps that axis.",
            code="forward-mixes-agents",
        )


def _agent_shape(for_two: Any, for_three: Any) -> list[int]:
    """A result's shape without the agents' axis."""
    shapes: list[tuple[int, ...]] = []
    for value in (for_two, for_three):
        if isinstance(value, Distribution):
            shapes.append(value.batch_shape + value.event_shape)
        else:
            shapes.append(getattr(value, "shape", ()))
    return [size for size, other in zip(*shapes, strict=False) if size == other]


def _wrong_meaning(label: str, found: str, meaning: str, fix: str) -> InputError:
    return InputError(f"{label} {found}, and cannot be `{meaning}`. {fix}", code="bad-profile")
