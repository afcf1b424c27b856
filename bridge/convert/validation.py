"""A profile's `validate` block: play the converted model, and add the score to its result."""

import dataclasses
from pathlib import Path

from bridge.convert.result import ConversionResult
from bridge.errors import BridgeError
from bridge.findings import failure
from bridge.profile import Profile


def add_validation(result: ConversionResult, profile: Profile) -> ConversionResult:
    """`result` with the model's score, or with the reason why it could not be played."""
    if profile.validation is None or result.output is None:
        return result
    from bridge.validate import run_validation

    try:
        played = run_validation(Path(result.output), profile.validation)
    except BridgeError as error:
        failed = failure(result.input, error)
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
