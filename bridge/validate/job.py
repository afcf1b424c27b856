"""`validate`: play models in a game, and judge what happened."""

import os
from collections.abc import Mapping, Sequence

from bridge.profile.validation import Validation
from bridge.validate.connected import play_baseline, play_connected
from bridge.validate.demos import play_demos
from bridge.validate.models import ModelPaths, load_models
from bridge.validate.result import ValidationResult
from bridge.validate.rollout import Progress
from bridge.validate.run import summarize
from bridge.validate.shipped import play_shipped


def validate(
    model: ModelPaths,
    build: str | os.PathLike[str] | None = None,
    *,
    demo: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    shipped: bool = False,
    editor: bool = False,
    behavior_name: str | None = None,
    episodes: int = 24,
    min_mean_reward: float | None = None,
    seed: int = 0,
    timeout: float = 60.0,
    deterministic: bool = False,
    in_engine: bool = False,
    tolerance: float = 1e-4,
    time_scale: float = 20.0,
    environment_parameters: Mapping[str, float] | None = None,
    graphics: bool = False,
    baseline: bool = False,
    player_args: Sequence[str] = (),
    max_steps: int = 10_000,
    port: int | None = None,
    progress: Progress | None = None,
) -> ValidationResult:
    """Score `model` in a game, and say where the game differs from training.

    With `demo`, a recording of Unity running the model is replayed. Otherwise the model plays in `build`, in the
    simulated player (`build="simulated"`), or in the Editor (`editor=True`). With `shipped`, the build runs it by
    itself; without, it runs in onnxruntime unless `in_engine` is set.

    `model` is an ONNX file, or one for each behavior name, with or without `?team=N`. Each behavior and team plays
    `episodes` episodes; `baseline` then plays as many with random actions. `progress` gets (done, in all).
    docs/reference/validate.md describes the other arguments.

    Bad input raises `InputError`. A low score, a model that does not fit, and a fault of the player are findings.
    """
    return run_validation(model, Validation.from_arguments(locals()), progress)


def run_validation(model: ModelPaths, settings: Validation, progress: Progress | None = None) -> ValidationResult:
    """As `validate`, for settings that have been checked already, such as a profile's."""
    models = load_models(model, settings)
    progress = progress or _no_progress
    if settings.demo:
        run = play_demos(models, settings, progress)
    elif settings.shipped:
        run = play_shipped(models, settings, progress)
        if settings.baseline and run.logs:
            play_baseline(run, models, settings, progress)
    else:
        run = play_connected(models, settings, progress)
    return summarize(run, models, settings)


def _no_progress(done: int, total: int) -> None:
    pass
