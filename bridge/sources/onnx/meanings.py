"""Which outputs of a foreign graph hold the actions, and what their numbers mean."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import onnx

from bridge import contract
from bridge.errors import InputError, MissingKeyError
from bridge.profile import Actions, Profile
from bridge.runner import Signature

Form = Literal["ML-Agents", "RLlib", "Sample Factory", "TorchRL", "Stable-Baselines3", "unknown"]

_NAMES = {
    r"(output_)?actions?": "actions",
    r"(action_)?(mu|means?|loc)": "mean",
    r"(action_)?log_?(std|sigma)s?": "log_std",
    r"(action_)?(stds?|sigma|scale)": "std",
    r"(action_)?logits": "logits",
    r"(action_)?(probs|probabilities)": "probs",
    r"q|q_?values?|action_values?": "q_values",
}


def recognize_form(graph: onnx.GraphProto, signature: Signature) -> Form:
    """Who exported the graph, by the names that each exporter gives."""
    ranks = [len(value.type.tensor_type.shape.dim) for value in graph.output]
    outputs = signature.outputs
    modern = any(name in outputs for name in contract.ACTION_OUTPUTS if name != contract.LEGACY_ACTION)
    if modern or (contract.LEGACY_ACTION in outputs and contract.LEGACY_ACTION_SHAPE in signature.constants):
        return "ML-Agents"
    if "output" in outputs and "obs" in signature.inputs and any(name.startswith("state_out") for name in outputs):
        return "RLlib"
    if "output_actions" in outputs:
        return "Sample Factory"
    # The dynamo exporter notes the class of every module that a node lies in.
    if any("tensordict.nn" in str(entry.value) for node in graph.node for entry in node.metadata_props):
        return "TorchRL"
    # The documented wrapper returns actions, values and log-probabilities.
    return "Stable-Baselines3" if ranks[1:] == [2, 1] else "unknown"


def stated_meanings(profile: Profile, outputs: Sequence[str], free: Sequence[str]) -> list[tuple[str, str]]:
    """`source.outputs` as names and meanings.

    A list without `state` covers only the `free` outputs. More words than outputs split the first one into heads.
    """
    stated = profile.source.outputs
    if isinstance(stated, dict):
        if unknown := sorted(set(stated) - set(outputs)):
            raise InputError(f"source.outputs names {unknown[0]}, but the graph's outputs are {', '.join(outputs)}.")
        return list(stated.items())
    words = [stated] if isinstance(stated, str) else list(stated or ())
    names = list(outputs if "state" in words else free)
    if len(words) == len(outputs) and set(words[len(names) :]) == {"ignore"}:
        words = words[: len(names)]
    return list(zip(names[:1] * (len(words) - len(names)) + names, words, strict=False))


def likely_meanings(form: Form, signature: Signature, outputs: Sequence[str]) -> list[tuple[str, str]]:
    """What the names say of `outputs`, which carry no state. The meaning is empty where they say nothing."""
    if form == "ML-Agents":
        known = (*contract.ACTION_OUTPUTS, contract.LEGACY_ACTION)
        return [(name, "") for plain, name in signature.outputs.items() if plain in known]
    named = [
        (name, word)
        for name in outputs
        for key, word in _NAMES.items()
        if re.fullmatch(rf"({key})(_?\d+)?", name.lower())
    ]
    actions = [(name, word) for name, word in named if word == "actions"]
    scores = [(name, word) for name, word in named if word in ("logits", "probs", "q_values")]
    # Scores say more than an index chosen from them. A continuous action says more than its mean: it is squashed.
    dtypes = {name: signature.output_dtypes[plain] for plain, name in signature.outputs.items()}
    if actions and not (scores and all(dtypes[name].kind in "iub" for name, _ in actions)):
        return actions
    if scores or "mean" in dict(named).values():
        return [(name, word) for name, word in named if word != "actions"]
    if not outputs:
        raise InputError("No output is left for the actions. Correct source.outputs or source.input_roles.")
    return [(outputs[0], "actions" if form == "Stable-Baselines3" else "")]


def meaning_from_sizes(actions: Actions, width: int) -> str:
    """The one meaning under which `width` numbers give the agent's actions, or nothing."""
    continuous, branches = actions.continuous or 0, actions.branches or ()
    if continuous and not branches:
        return {continuous: "actions", 2 * continuous: "mean_log_std"}.get(width, "")
    if branches and not continuous:
        return (
            "logits" if width in (sum(branches), math.prod(branches)) else "indices" if width == len(branches) else ""
        )
    return ""


def width_in_split(name: str, words: Sequence[str], word: str, total: int, actions: Actions) -> int:
    """How many of the `total` numbers in an output that holds all of `words` belong to `word`."""
    size, branches = actions.continuous or 0, actions.branches or ()
    widths = dict.fromkeys(("actions", "mean", "log_std", "std"), size)
    widths |= {"mean_log_std": 2 * size, "indices": len(branches)}
    parts = [widths.get(part, sum(branches)) for part in words]
    if not all(parts) or sum(parts) != total:
        raise MissingKeyError(
            f"source.outputs splits the {total} numbers of {name} into {', '.join(words)}, so `actions` must give "
            "sizes that add up to that.",
            {"actions.continuous": "2", "actions.branches": "[3]"},
        )
    return parts[words.index(word)]


def ask_meaning(name: str, width: int, actions: Actions) -> InputError:
    if actions.continuous and actions.branches:
        return MissingKeyError(
            f"The output {name} holds {width} numbers, and the graph does not say which are the continuous part. List "
            "the parts in order, then `ignore` for each further output that is not a state.",
            {"source.outputs": "[mean_log_std, logits]"},
        )
    if width == 2 * (actions.continuous or 0):
        return MissingKeyError(
            f"The output {name} holds {width} numbers for {actions.continuous} continuous actions, and the graph does "
            "not say what they mean. They are often means and then log-stds.",
            {"source.outputs": f"{{'{name}': mean_log_std}}", "source.squash": "none  # or tanh, as in SAC"},
        )
    if actions.continuous or actions.branches:
        return InputError(
            f"The output {name} holds {width} numbers, which does not fit `actions` ({actions.continuous or 0} "
            f"continuous, branches {list(actions.branches or ())}). Correct `actions`, or name the right output under "
            "source.outputs. RLlib's export of a DQN or SAC policy lacks the last layers: convert the checkpoint.",
            code="action-mismatch",
        )
    options = f"`continuous: {width}` if they are the actions, `branches: [{width}]` if they are logits or Q-values"
    gaussian = f"`continuous: {width // 2}` if they are means and then log-stds, " * (width % 2 == 0)
    return MissingKeyError(
        f"The output {name} holds {width} numbers, and the graph does not say what they mean. Under `actions`, write "
        f"{gaussian}{options}.",
        {"actions.continuous": str(width // 2)} if gaussian else {"actions.branches": f"[{width}]"},
    )
