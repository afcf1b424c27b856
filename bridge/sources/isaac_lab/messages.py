"""The questions and the errors that the three trainers have in common."""

from pathlib import Path

from bridge.checkpoints.settings import RunSettings
from bridge.errors import InputError, MissingKeyError
from bridge.messages import BLANK
from bridge.sources.questions import Questions

FACTORY_ADVICE = (
    "Name your own torch module as source.factory. The file is then read as a plain torch file, so its normalizer, "
    "clips and bounds are yours to state."
)


class RunQuestions(Questions):
    """Questions about one checkpoint. Each reason completes "It does not record"."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file

    def add_settings(self, missing: str) -> None:
        """Ask for the run's settings, which would show what is `missing`."""
        self.add(missing, {"source.config": f"{BLANK}  # the YAML file that it was trained with"})

    def add_bounds(self, condition: str = "") -> None:
        """Ask for the bounds of the actions. `condition` says when they may be left out."""
        low = f"{BLANK}  # of the environment's action space: one number, or one for each action{condition}"
        self.add("the bounds of the actions", {"actions.low": low, "actions.high": BLANK})

    def error(self) -> MissingKeyError:
        return MissingKeyError(f"{self.file} does not record {'; nor '.join(self.reasons)}.", self.keys)


def not_a_checkpoint(file: Path, framework: str) -> InputError:
    """The error for a torch file that is laid out in another way."""
    return InputError(
        f"{file} is not laid out as {framework} saves a policy. {FACTORY_ADVICE}", code="unknown-checkpoint"
    )


def custom_network(file: Path | str, what: str) -> MissingKeyError:
    """The refusal of something that is not stock. `what` names it."""
    return MissingKeyError(
        f"{file} has {what}, which is not rebuilt from its weights. {FACTORY_ADVICE}",
        {"source.framework": "torch", "source.factory": f"{BLANK}  # file.py:name"},
    )


def settings_mismatch(settings: RunSettings, file: Path | str, difference: str) -> InputError:
    """The error for settings that the weights contradict. What the weights cannot show is taken on their word."""
    return InputError(
        f"{settings.label} does not fit the weights in {file}: {difference}. Name this run's own settings as "
        "source.config.",
        code="config-mismatch",
    )
