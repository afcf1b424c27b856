"""What the sources for Isaac Lab's trainers share.

Their checkpoints hold weights alone. The settings are in a YAML file, and the spaces are in neither.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.arrays import Array
from bridge.checkpoints.settings import RunSettings, read_settings
from bridge.checkpoints.torch_files import read_torch_file
from bridge.errors import MAY_BE_OURS, ActionMismatchError, InputError, MissingKeyError
from bridge.files import link_chain
from bridge.files.tracking import find
from bridge.messages import BLANK
from bridge.policy import Input
from bridge.policy.weights import Weights
from bridge.profile import Observation, Profile, Source
from bridge.sources.questions import Questions
from bridge.sources.user_code import strip_compile_prefix

FACTORY_ADVICE = (
    "Name your own torch module as source.factory. The file is then read as a plain torch file, so its normalizer, "
    "clips and bounds are yours to state."
)


class RunQuestions(Questions):
    """Questions about one checkpoint. Each reason completes "It does not record"."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file

    def add_bounds(self, condition: str = "") -> None:
        """Ask for the bounds of the actions. `condition` says when they may be left out."""
        low = f"{BLANK}  # of the environment's action space: one number, or one for each action{condition}"
        self.add("the bounds of the actions", {"actions.low": low, "actions.high": BLANK})

    def error(self) -> MissingKeyError:
        return MissingKeyError(f"{self.file} does not record {'; nor '.join(self.reasons)}.", self.keys)


def choose_checkpoint(source: Source, patterns: Sequence[str], step_of: Callable[[Path], float | None]) -> Path:
    """The file that `source.checkpoint` is, or the one in a run's folder that `source.checkpoint_kind` asks for.

    `patterns` are the globs of a run's checkpoints. `step_of` gives the step in a file's name, or None for the best.
    """
    path, kind = source.checkpoint, source.checkpoint_kind
    if not path.is_dir():
        if kind:
            message = f"source.checkpoint_kind chooses among a folder's files, and {path} is one file. Remove the key."
            raise InputError(message, code="bad-profile")
        return path
    files: list[Path] = []
    for pattern in patterns:
        files += find(path, pattern)
    numbered = [file for file in files if step_of(file) is not None]
    best = [file for file in files if step_of(file) is None]
    if numbered and kind != "best":
        return max(numbered, key=lambda file: step_of(file) or 0)
    if len(best) == 1 and kind != "latest":
        return best[0]
    message = f"{path} holds no one {kind or 'latest or best'} checkpoint. Point at the file to convert."
    raise InputError(message, code="missing-file")


def run_folder(file: Path) -> Path:
    """The folder of the run that wrote a checkpoint."""
    folder = file.absolute().parent
    return folder.parent if folder.name in ("nn", "checkpoints") else folder


def find_settings(file: Path, source: Source) -> RunSettings | None:
    """`source.config`, or else the `agent.yaml` that Isaac Lab wrote into the checkpoint's run."""
    if source.config:
        return read_settings(source.config)
    for place in reversed(link_chain(file)):
        found = find(run_folder(place) / "params", "agent.yaml") or find(place.absolute().parent, "agent.yaml")
        if found:
            return read_settings(found[0])
    return None


def read_checkpoint(file: Path, framework: str) -> dict[str, Any]:
    """The dict in a checkpoint, with its tensors as arrays."""
    content = read_torch_file(file)
    if not isinstance(content, dict):
        raise not_a_checkpoint(file, framework)
    return content


def not_a_checkpoint(file: Path, framework: str) -> InputError:
    """The error for a torch file that is laid out in another way."""
    return InputError(
        f"{file} is not laid out as {framework} saves a policy. {FACTORY_ADVICE}", code="unknown-checkpoint"
    )


def weights_of(state_dict: Any, file: Path) -> Weights:
    """The weights in a state dict, which are none if it is absent."""
    if not isinstance(state_dict, dict):
        return Weights({}, str(file))
    return Weights({strip_compile_prefix(str(name)): array for name, array in state_dict.items()}, str(file))


def custom_network(file: Path, what: str) -> MissingKeyError:
    """The refusal of something that is not stock. `what` names it."""
    return MissingKeyError(
        f"{file} has {what}, which is not rebuilt from its weights. {FACTORY_ADVICE}",
        {"source.framework": "torch", "source.factory": f"{BLANK}  # file.py:name"},
    )


def settings_mismatch(settings: RunSettings, file: Path, difference: str) -> InputError:
    """The error for settings that the weights contradict. What the weights cannot show is taken on their word."""
    return InputError(
        f"{settings.label} does not fit the weights in {file}: {difference}. Name this run's own settings as "
        "source.config.",
        code="config-mismatch",
    )


def stated_bounds(profile: Profile, size: int) -> tuple[Array, Array] | None:
    """`actions.low` and `actions.high` as `size` numbers each, if the profile gives both."""
    if profile.actions.low is None or profile.actions.high is None:
        return None
    low, high = np.ravel(profile.actions.low), np.ravel(profile.actions.high)
    if len(low) not in (1, size) or len(high) not in (1, size):
        raise ActionMismatchError(
            f"actions.low and actions.high need one number each, or one for each of the {size} actions. Correct them."
        )
    return np.broadcast_to(low, size), np.broadcast_to(high, size)


def observation_size(sensors: Sequence[Observation], profile: Profile) -> int:
    """How many values the policy gets from `sensors`."""
    one_frame = sum(sensor.width for sensor in sensors)
    return one_frame * profile.source.frame_stack


def first_image(sensors: Sequence[Observation]) -> Observation | None:
    """The first camera among `sensors`. Any others are further channels of the same size."""
    return next((sensor for sensor in sensors if len(sensor.shape) == 3), None)


def try_network(network: nn.Module, inputs: Sequence[Input], file: Path, state: Tensor | None = None) -> int:
    """Run a network once, and count its outputs. Sizes or settings that do not fit it are named as the cause."""
    try:
        with torch.no_grad():
            observations = [torch.zeros(1, *one.shape) for one in inputs]
            parameters, _ = network(observations, None if state is None else state[None], None)
    except RuntimeError as error:
        raise InputError(
            f"The network in {file} does not run on {', '.join(map(str, inputs))} ({str(error)[:200]}). Check the "
            f"sizes under `observations`, and that the settings are this run's. {MAY_BE_OURS}",
            code="config-mismatch",
        ) from error
    return int(parameters.shape[1])
