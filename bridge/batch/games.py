"""Asking a game for its agents once, however many models of a batch are fitted to them."""

import dataclasses

from bridge.batch.job import Job, PlanEntry
from bridge.behavior import Behavior
from bridge.errors import BridgeError
from bridge.unity.game import game_settings, is_game, read_game


def with_game_agents(jobs: dict[int, Job]) -> dict[int, PlanEntry]:
    """`jobs`, each with the agents of the game that its `behavior` names, or failed if that game could not be asked."""
    answers: dict[tuple[str, str | None], list[Behavior] | BridgeError] = {}
    entries: dict[int, PlanEntry] = dict(jobs)
    for index, job in jobs.items():
        profile = job.profile
        if profile.behavior is None or not is_game(profile.behavior):
            continue
        settings = game_settings(profile.behavior, profile.validation)
        name = profile.game_behavior_name
        question = (settings.model_dump_json(), name)
        if question not in answers:
            try:
                answers[question] = read_game(settings, name)
            except BridgeError as error:
                answers[question] = error
        answer = answers[question]
        if isinstance(answer, BridgeError):
            entries[index] = job.failed(answer)
        else:
            entries[index] = dataclasses.replace(job, profile=profile.with_game_agents(answer))
    return entries
