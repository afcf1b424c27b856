"""Which outputs of a foreign graph hold the actions, and what their numbers mean.

A meaning is one of the words of `source.outputs`, such as `mean` or `logits`. It is empty while it is not known.
"""

import math
import re
from collections.abc import Sequence

from bridge import contract
from bridge.errors import ActionMismatchError, InputError, MissingKeyError
from bridge.messages import BLANK
from bridge.profile import AgentActions, Profile
from bridge.runner import Signature
from bridge.sources.bare.outputs import match_meanings
from bridge.sources.onnx.exporters import Exporter

Meanings = list[tuple[str, str]]
"""Pairs of an output's name and a meaning. An output that holds several things is listed once for each."""

SCORES = ("logits", "probs", "q_values")
_USUAL_NAMES = {
    r"(output_)?actions?": "actions",
    r"(action_)?(mu|means?|loc)": "mean",
    r"(action_)?log_?(std|sigma)s?": "log_std",
    r"(action_)?(stds?|sigma|scale)": "std",
    r"(action_)?logits": "logits",
    r"(action_)?(probs|probabilities)": "probs",
    r"q|q_?values?|action_values?": "q_values",
}


def stated_meanings(profile: Profile, outputs: Sequence[str], stateless: Sequence[str]) -> Meanings:
    """What `source.outputs` says of the graph's `outputs`.

    A list without `state` covers only the `stateless` outputs. A list with more words than there are outputs splits
    the first output into several heads.
    """
    stated = profile.source.outputs
    if isinstance(stated, dict):
        unknown = sorted(set(stated) - set(outputs))
        if unknown:
            raise InputError(f"source.outputs names {unknown[0]}, but the graph's outputs are {', '.join(outputs)}.")
        return match_meanings(stated, outputs)
    words: list[str] = [stated] if isinstance(stated, str) else list(stated or ())
    names = list(outputs if "state" in words else stateless)
    if len(words) == len(outputs) and set(words[len(names) :]) == {"ignore"}:
        words = words[: len(names)]
    return match_meanings(words, names)


def meanings_from_names(exporter: Exporter, signature: Signature, outputs: Sequence[str]) -> Meanings:
    """The action outputs among `outputs`, which carry no state, going by their names."""
    if exporter == "ML-Agents":
        known = (*contract.ACTION_OUTPUTS, contract.LEGACY_ACTION)
        return [(name, "") for unity_name, name in signature.outputs.items() if unity_name in known]
    actions: Meanings = []
    parameters: Meanings = []
    for name in outputs:
        meaning = _meaning_of_name(name)
        if meaning == "actions":
            actions.append((name, meaning))
        elif meaning:
            parameters.append((name, meaning))
    has_scores = any(meaning in SCORES for _, meaning in parameters)
    has_mean = any(meaning == "mean" for _, meaning in parameters)
    are_indices = all(signature.output_dtypes[contract.unity_name(name)].kind in "iub" for name, _ in actions)
    # Scores say more than an index chosen from them. A continuous action says more than its mean: it is squashed.
    if actions and not (has_scores and are_indices):
        return actions
    if has_scores or has_mean:
        return parameters
    if not outputs:
        raise InputError("No output is left for the actions. Correct source.outputs or source.input_roles.")
    if exporter == "Stable-Baselines3":
        return [(outputs[0], "actions")]
    return [(outputs[0], "")]


def _meaning_of_name(name: str) -> str:
    for pattern, meaning in _USUAL_NAMES.items():
        if re.fullmatch(rf"({pattern})(_?\d+)?", name.lower()):
            return meaning
    return ""


def meaning_from_width(actions: AgentActions, width: int) -> str:
    """The one meaning under which `width` numbers give the agent's actions, if there is one."""
    continuous = actions.continuous or 0
    branches = actions.branches or ()
    if continuous and not branches:
        if width == continuous:
            return "actions"
        if width == 2 * continuous:
            return "mean_log_std"
    if branches and not continuous:
        if width in (sum(branches), math.prod(branches)):
            return "logits"
        if width == len(branches):
            return "indices"
    return ""


def width_of_part(name: str, meanings: Sequence[str], meaning: str, total: int, actions: AgentActions) -> int:
    """How many of the `total` numbers in an output that holds all of `meanings` belong to `meaning`."""
    widths = [_width_of(one, actions) for one in meanings]
    if not all(widths) or sum(widths) != total:
        raise MissingKeyError(
            f"source.outputs splits the {total} numbers of {name} into {', '.join(meanings)}, so `actions` must give "
            "sizes that add up to that.",
            {"actions.continuous": BLANK, "actions.branches": BLANK},
        )
    return _width_of(meaning, actions)


def _width_of(meaning: str, actions: AgentActions) -> int:
    continuous = actions.continuous or 0
    branches = actions.branches or ()
    if meaning in ("actions", "mean", "log_std", "std"):
        return continuous
    if meaning == "mean_log_std":
        return 2 * continuous
    if meaning == "indices":
        return len(branches)
    return sum(branches)


def unknown_meaning(name: str, width: int, actions: AgentActions) -> InputError:
    """The error that asks what the `width` numbers of an output mean."""
    if actions.continuous and actions.branches:
        return MissingKeyError(
            f"The graph gives {width} numbers as {name!r}, and does not say which are the continuous part. "
            "List the parts in order, then `ignore` for each further output that is not a state.",
            {"source.outputs": f"{BLANK}  # such as [mean_log_std, logits]"},
        )
    if width == 2 * (actions.continuous or 0):
        return MissingKeyError(
            f"The graph gives {width} numbers as {name!r} for {actions.continuous} continuous actions, and "
            "does not say what they mean. They are often means and then log-stds.",
            {"source.outputs": f"{{'{name}': mean_log_std}}", "source.squash": meaning_keys(name)["source.squash"]},
        )
    if actions.continuous or actions.branches:
        return ActionMismatchError(
            f"The graph gives {width} numbers as {name!r}, which does not fit `actions` ({actions.continuous or 0} "
            f"continuous, branches {list(actions.branches or ())}). Correct `actions`, or name the right output under "
            "source.outputs. RLlib's export of a DQN or SAC policy lacks the last layers: convert the checkpoint."
        )
    return MissingKeyError(
        f"The graph gives {width} numbers as {name!r}, and does not say what they mean.", meaning_keys(name)
    )


def meaning_keys(name: str) -> dict[str, str]:
    """All that a profile may have to say of an output of which nothing is known, as lines to fill in."""
    return {
        "source.outputs": f"{{'{name}': {BLANK}}}  # actions, mean_log_std (means, then log-stds), logits or q_values",
        "source.squash": f"{BLANK}  # none, or tanh if training squashed the action afterwards, as SAC does",
        "actions.branches": f"{BLANK}  # the size of each discrete branch, or [] if there is none",
    }
