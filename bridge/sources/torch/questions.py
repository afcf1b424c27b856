"""Asking for all that a profile lacks in one round."""

import contextlib
from collections.abc import Iterator

import numpy as np

from bridge.errors import MissingKeyError
from bridge.messages import BLANK, flow_yaml
from bridge.profile import Profile
from bridge.sources.bare.continuous import BOUNDS_TO_FILL
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.normalizers import normalizer_question

OUTPUTS_TO_FILL = f"{BLANK}  # actions, mean, mean_log_std, logits, probs, q_values or distribution; a list for several"
# While one of these is missing the network has not run, so whether it needs `outputs` is not known either.
_BEFORE_RUNNING = {
    *("source.factory", "source.kwargs", "source.layers", "source.program", "source.weights"),
    *("source.submodule", "source.method", "source.inputs", "source.state", "observations"),
}


@contextlib.contextmanager
def asking_once(profile: Profile, checkpoint: TorchCheckpoint, *, is_torchrl: bool) -> Iterator[None]:
    """Add to a question in the block those that would have come after it."""
    try:
        yield
    except MissingKeyError as error:
        source = profile.source
        reasons, keys = [error.reason], dict(error.keys)
        if source.outputs is None and not is_torchrl and not _BEFORE_RUNNING.isdisjoint(keys):
            keys.setdefault("source.outputs", OUTPUTS_TO_FILL)
        later = [normalizer_question(profile, checkpoint)]
        if "source.bounds" not in keys:
            later.append(action_scale_question(profile, checkpoint))
        for question in later:
            if question and keys.keys().isdisjoint({*question.keys, *_same_subject(question)}):
                reasons.append(question.reason)
                keys |= question.keys
        if keys == error.keys:
            raise
        raise MissingKeyError(" ".join(filter(None, reasons)), keys) from error


def action_scale_question(profile: Profile, checkpoint: TorchCheckpoint) -> MissingKeyError | None:
    """SAC actors keep their bounds as buffers and apply them after the tanh, so outside the part that is exported."""
    if profile.source.squash != "tanh" or profile.source.bounds is not None:
        return None
    bounds = saved_action_bounds(checkpoint)
    if bounds is None or (np.allclose(bounds["low"], -1) and np.allclose(bounds["high"], 1)):
        return None
    return MissingKeyError(
        f"{checkpoint.label} holds an action_scale, which scales actions after the tanh, and the profile stops at "
        "-1..1.",
        {"source.bounds": "rescale  # or none, if the game does the scaling", **bounds_lines(checkpoint)},
    )


def saved_action_bounds(checkpoint: TorchCheckpoint) -> dict[str, list[float]] | None:
    """`low` and `high` by the buffers `action_scale` and `action_bias`, as CleanRL and others name them."""
    for name, scale in checkpoint.values.items():
        if name.rpartition(".")[2] == "action_scale" and isinstance(scale, np.ndarray):
            bias = checkpoint.values.get(name.removesuffix("scale") + "bias")
            if not isinstance(bias, np.ndarray) or bias.shape != scale.shape:
                bias = 0
            return {"low": np.ravel(bias - scale).tolist(), "high": np.ravel(bias + scale).tolist()}
    return None


def bounds_lines(checkpoint: TorchCheckpoint) -> dict[str, str]:
    """The lines for the bounds of the actions: the saved ones, or blanks."""
    bounds = saved_action_bounds(checkpoint)
    if bounds is None:
        return dict(BOUNDS_TO_FILL)
    return {f"actions.{end}": flow_yaml(values) for end, values in bounds.items()}


def _same_subject(question: MissingKeyError) -> set[str]:
    statistics = {"source.normalizer", "source.observation_norm"}
    return set() if statistics.isdisjoint(question.keys) else statistics
