"""Which of the game's behaviors each model plays."""

import dataclasses
from collections.abc import Mapping

from bridge.behavior import Behavior, without_team
from bridge.errors import BridgeError, CheckError, InputError, PlayerError
from bridge.profile.validation import Validation
from bridge.validate.models import LoadedModel


class ModelAssignment:
    """Gives each behavior its model, by full name, then by name without team.

    A model under the name None takes the one behavior that it fits.
    """

    def __init__(self, models: Mapping[str | None, LoadedModel], settings: Validation) -> None:
        self._models = dict(models)
        self._option = settings.option
        self._agent_source = settings.build or next(iter(settings.demo), "editor")
        self._used: set[str] = set()

    @property
    def waiting(self) -> list[str | None]:
        """The names under which no behavior has appeared yet."""
        return [name for name in self._models if name not in self._used]

    def assign(self, behaviors: Mapping[str, Behavior]) -> dict[str, LoadedModel]:
        """The models for those of `behaviors` that have one."""
        if None in self._models:
            self._find_name(self._models[None], behaviors)
        assigned = {}
        for name, behavior in behaviors.items():
            key = name if name in self._models else without_team(name)
            model = self._models.get(key)
            if model is None:
                continue
            if not model.fit(behavior).ok:
                raise self._mismatch(model, {name: behavior})
            self._used.add(key)
            assigned[name] = model
        return assigned

    def why_waiting(self, behaviors: Mapping[str, Behavior], steps: int) -> BridgeError:
        """The error for the first model that found no behavior among `behaviors`."""
        name = self.waiting[0]
        if not behaviors:
            return PlayerError(
                f"The player took {steps} steps, but no agent asked for a decision. Set Behavior Type to Default, and "
                "give the agent a Decision Requester.",
                code="player-no-agents",
            )
        if name is None:
            advice = f"If the model is for a behavior that appears later, give {self._option('behavior_name')}."
            return self._mismatch(self._models[None], behaviors, advice)
        return InputError(
            f"The player showed no behavior named {name} in {steps} steps. It has: {', '.join(behaviors)}. Use one of "
            f"these names, with or without its team; if it appears later, raise {self._option('max_steps')} and "
            f"{self._option('timeout')}.",
            code="unknown-behavior",
        )

    def why_absent(self, behaviors: Mapping[str, Behavior]) -> BridgeError:
        """As `why_waiting`, where `behaviors` are those of a recording, so that no more will come."""
        name = self.waiting[0]
        if name is None:
            return self._mismatch(self._models[None], behaviors)
        message = f"No behavior named {name} was recorded. The recording has: {', '.join(behaviors)}. Use one of these."
        return InputError(message, code="unknown-behavior")

    def _mismatch(self, model: LoadedModel, behaviors: Mapping[str, Behavior], advice: str = "") -> CheckError:
        """Both sides, and what would mend the difference, for each behavior. Its teams are alike."""
        agents = {without_team(name): behavior for name, behavior in behaviors.items()}
        lines = []
        for name, behavior in agents.items():
            lines.append(f"{model.path} does not fit {name}.")
            lines.append(model.fit(dataclasses.replace(behavior, name=name)).advice_for(self._agent_source))
        if advice:
            lines.append(advice)
        return CheckError("\n".join(lines), code="behavior-mismatch")

    def _find_name(self, model: LoadedModel, behaviors: Mapping[str, Behavior]) -> None:
        """Give the model that has no name that of the behavior which it fits, if one has appeared."""
        fits = {without_team(name): model.fit(behavior) for name, behavior in behaviors.items()}
        fitting = sorted(name for name, fit in fits.items() if fit.exact)
        if not fitting:
            fitting = sorted(name for name, fit in fits.items() if fit.ok)
        if len(fitting) > 1:
            raise InputError(
                f"{model.path} fits several of the game's behaviors: {', '.join(fitting)}. "
                f"Choose one with {self._option('behavior_name')}, or give a model for each as NAME=MODEL.",
                code="several-behaviors",
            )
        if fitting:
            self._models[fitting[0]] = self._models.pop(None)
