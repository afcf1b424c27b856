"""What a torch profile may still lack, added to the first question so that one round is enough."""

import contextlib
from collections.abc import Iterator

import numpy as np

from bridge.errors import MissingKeyError
from bridge.messages import BLANK, flow_yaml
from bridge.profile import Profile
from bridge.sources.bare.continuous import BOUNDS_TO_FILL
from bridge.sources.questions import Questions
from bridge.sources.torch.checkpoint import TorchCheckpoint
from bridge.sources.torch.normalizers import normalizer_question

OUTPUTS_TO_FILL = f"{BLANK}  # actions, mean, mean_log_std, logits, probs, q_values or distribution; a list for several"
_STATISTICS = {"source.normalizer", "source.observation_norm"}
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
        questions = Questions()
        questions.add(error.reason, error.keys)
        has_not_run = not _BEFORE_RUNNING.isdisjoint(error.keys)
        if has_not_run and profile.source.outputs is None and not is_torchrl:
            questions.keys.setdefault("source.outputs", OUTPUTS_TO_FILL)
        later = [normalizer_question(profile, checkpoint)]
        if "source.bounds" not in error.keys:
            later.append(action_scale_question(profile, checkpoint))
        for question in later:
            if question and not _is_asked(question, questions):
                questions.add(question.reason, question.keys)
        if questions.keys == error.keys:
            raise
        raise questions.error() from error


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


def _is_asked(question: MissingKeyError, questions: Questions) -> bool:
    """Whether `questions` has one of its keys already, or the other key for observation statistics."""
    keys = set(question.keys)
    if keys & _STATISTICS:
        keys |= _STATISTICS
    return not keys.isdisjoint(questions.keys)
