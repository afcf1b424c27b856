"""Playing each of many models in one game, and ranking them."""

import functools
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bridge.errors import InputError, PlayerError
from bridge.files.globs import OnUnreadable, expand_glob, is_glob, models_under, natural_order, real_path
from bridge.profile.validation import Validation
from bridge.ranking import ScoredResult, rank_results
from bridge.unity.player.builds import player_command
from bridge.validate.demos import find_demos
from bridge.validate.job import run_validation
from bridge.validate.result import ValidationResult
from bridge.validate.rollout import Progress


def validate_many(
    models: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    build: str | os.PathLike[str] | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> list[ScoredResult]:
    """Play each ONNX file among `models`, which are files, folders and globs, and rank them; one result a model.

    The `options` are those of `validate`. A model that was played has a `ValidationResult`. One that cannot be gets a
    failed result and stops nothing else. Only a bad option, build or demo path, or finding no model, raises
    `InputError`. In the Editor, Play is pressed for each model; once it is not, the remaining ones fail at once.
    """
    unknown = sorted(options.keys() - Validation.model_fields.keys())
    if unknown:
        raise InputError(f"validate_many has no option `{unknown[0]}`. It takes those of bridge.validate.")
    if isinstance(models, str | os.PathLike):
        models = [models]
    return play_each(map(Path, models), Validation.from_arguments({"build": build, **options}), progress)


def play_each(given: Iterable[Path], settings: Validation, progress: Progress | None = None) -> list[ScoredResult]:
    """As `validate_many`, for settings that have been checked already."""
    # A wrong path is said once, and not for each model.
    if settings.build:
        player_command(settings.build)
    find_demos(settings.demo)

    paths, unreadable = _find_models(given)
    results: list[ScoredResult] = []
    for index, path in enumerate(paths):
        if settings.editor:
            if results and _never_connected(results[-1]):
                error = PlayerError("Not played, since the Editor did not connect for an earlier model.")
                results += [ScoredResult.from_error(remaining, error) for remaining in paths[index:]]
                break
            logging.getLogger("bridge").warning("Model %d of %d is %s.", index + 1, len(paths), path)
        own_progress = None
        if progress:
            own_progress = functools.partial(_overall_progress, progress, index, len(paths))
        results.append(_play(path, settings, own_progress))
    results += unreadable
    if settings.demo:  # Its rewards were earned by whichever model played then, so they are the same for all.
        return results
    return rank_results(results)


def holds_many(path: Path) -> bool:
    """Whether `path` is a folder or a glob, and not one model."""
    return os.path.isdir(path) or is_glob(path)  # noqa: PTH112 (never raises)


def _play(path: Path, settings: Validation, progress: Progress | None) -> ScoredResult:
    try:
        return run_validation(path, settings, progress)
    except Exception as error:
        return ScoredResult.from_error(path, error)


def _never_connected(result: ScoredResult) -> bool:
    """Whether a model was ready to play, and no game answered the handshake, which brings its package version."""
    return isinstance(result, ValidationResult) and result.package_version is None


def _find_models(given: Iterable[Path]) -> tuple[list[Path], list[ScoredResult]]:
    """Each model once, and a failed result for each folder that could not be searched."""
    models: dict[str, Path] = {}
    unreadable: dict[Path, ScoredResult] = {}

    def on_unreadable(folder: Path, error: OSError) -> None:
        unreadable[folder] = ScoredResult.from_error(folder, error)

    for path in given:
        found = _onnx_files_in(path, on_unreadable) if holds_many(path) else [path]
        if not found and not unreadable:
            message = f"{path} has no .onnx file. Check the path, or convert its checkpoints first."
            raise InputError(message, code="missing-file")
        for file in found:
            models.setdefault(real_path(file), file)
    return list(models.values()), list(unreadable.values())


def _onnx_files_in(path: Path, on_unreadable: OnUnreadable) -> list[Path]:
    """The ONNX files that a glob matches, or that are in a folder at any depth, in natural order."""
    matches = expand_glob(path, on_unreadable) if is_glob(path) else [path]
    files = []
    for match in matches:
        if os.path.isdir(match):  # noqa: PTH112 (never raises)
            files += models_under(match, on_unreadable)
        elif match.suffix.lower() == ".onnx":
            files.append(match)
    return sorted(files, key=natural_order)


def _overall_progress(progress: Progress, index: int, count: int, done: int, total: int) -> None:
    progress(index * total + done, count * total)
