"""Playing each of many models in one game, and ranking them."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bridge.errors import InputError
from bridge.files.globs import expand_glob, is_glob, models_under, natural_order, real_path
from bridge.profile.validation import Validation
from bridge.ranking import ScoredResult, rank_results
from bridge.unity.player.builds import player_command
from bridge.validate.job import run_validation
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
    failed result and stops nothing else. Only a bad option or build, or finding no model, raises `InputError`.
    """
    unknown = sorted(options.keys() - Validation.model_fields.keys())
    if unknown:
        raise InputError(f"validate_many has no option `{unknown[0]}`. It takes those of bridge.validate.")
    if isinstance(models, str | os.PathLike):
        models = [models]
    return play_each(map(Path, models), Validation.from_arguments({"build": build, **options}), progress)


def play_each(given: Iterable[Path], settings: Validation, progress: Progress | None = None) -> list[ScoredResult]:
    """As `validate_many`, for settings that have been checked already."""
    if settings.build:
        player_command(settings.build)  # A wrong path is said once, and not for each model.
    paths, unreadable = _find_models(given)
    results: list[ScoredResult] = []
    for index, path in enumerate(paths):
        own_progress = functools.partial(_overall, progress, index, len(paths)) if progress else None
        try:
            results.append(run_validation(path, settings, own_progress))
        except Exception as error:
            results.append(ScoredResult.from_error(path, error))
    results += unreadable
    # A demo's rewards were earned by whichever model played then, so they are the same for all.
    return results if settings.demo else rank_results(results)


def holds_many(path: Path) -> bool:
    """Whether `path` is a folder or a glob, and not one model."""
    return os.path.isdir(path) or is_glob(path)  # noqa: PTH112 (never raises)


def _find_models(given: Iterable[Path]) -> tuple[list[Path], list[ScoredResult]]:
    """Each model once, and a failed result for each folder that could not be searched."""
    models: dict[str, Path] = {}
    unreadable: dict[Path, ScoredResult] = {}

    def on_unreadable(folder: Path, error: OSError) -> None:
        unreadable[folder] = ScoredResult.from_error(folder, error)

    for path in given:
        found = [path]
        if holds_many(path):
            places = expand_glob(path, on_unreadable) if is_glob(path) else [path]
            found = []
            for place in places:
                if os.path.isdir(place):  # noqa: PTH112 (never raises)
                    found += models_under(place, on_unreadable)
                elif place.suffix.lower() == ".onnx":
                    found.append(place)
        if not found and not unreadable:
            message = f"{path} has no .onnx file. Check the path, or convert its checkpoints first."
            raise InputError(message, code="missing-file")
        for file in sorted(found, key=natural_order):
            models.setdefault(real_path(file), file)
    return list(models.values()), list(unreadable.values())


def _overall(progress: Progress, index: int, count: int, done: int, total: int) -> None:
    progress(index * total + done, count * total)
