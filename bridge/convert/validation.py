"""A profile's `validate` block: play the converted model, and add the score to its result."""

import dataclasses
from pathlib import Path

from bridge.convert.result import ConversionResult
from bridge.errors import BridgeError
from bridge.findings import Result
from bridge.profile import Profile
from bridge.profile.validation import Validation
from bridge.unity.game import game_settings, is_game


def add_validation(result: ConversionResult, profile: Profile) -> ConversionResult:
    """`result` with the model's score, or with the reason why it could not be played."""
    if profile.validation is None or result.output is None:
        return result
    from bridge.validate import run_validation

    settings = profile.validation
    if settings.behavior_name is None and result.behavior and _plays_where_it_was_fitted(profile.behavior, settings):
        settings = settings.model_copy(update={"behavior_name": result.behavior.name or None})
    try:
        played = run_validation(Path(result.output), settings)
    except BridgeError as error:
        failed = Result.from_error(result.input, error)
        return dataclasses.replace(result, findings=(*result.findings, *failed.findings), bad_input=failed.bad_input)
    return dataclasses.replace(
        result,
        findings=(*result.findings, *played.findings),
        episodes=played.episodes,
        mean_reward=played.mean_reward,
        reward_std=played.reward_std,
        simulated=played.simulated,
        played=played.played,
    )


def _plays_where_it_was_fitted(behavior: Path | None, settings: Validation) -> bool:
    return behavior is not None and is_game(behavior) and game_settings(behavior, settings) is settings
