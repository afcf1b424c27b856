"""The distribution that each of skrl's mixins makes of a model's output."""

import dataclasses
from dataclasses import dataclass

from torch import Tensor, nn

from bridge.checkpoints.settings import RunSettings
from bridge.errors import ActionMismatchError
from bridge.findings import Finding
from bridge.messages import BLANK
from bridge.policy import Continuous, Discrete, Head
from bridge.policy.layers import Log
from bridge.policy.steps import Clip
from bridge.policy.weights import Weights
from bridge.profile import Profile
from bridge.sources.isaac_lab.messages import (
    RunQuestions,
    custom_network,
)
from bridge.sources.isaac_lab.networks import (
    stated_bounds,
)


@dataclass(frozen=True)
class Mixin:
    """The mixin of the model in this `role`, with the model's `settings`. Some act otherwise in release 1."""

    settings: RunSettings
    role: str
    is_release_1: bool

    @property
    def kind(self) -> str:
        """The class in lower case, as `gaussian` for GaussianMixin."""
        return self.settings.text("class").lower().removesuffix("mixin")

    def ask_for_actions(self, profile: Profile, questions: RunQuestions) -> None:
        """Ask for what the mixin took from the action space, unless the profile gives it."""
        actions = profile.actions
        if self.kind == "multicategorical":
            if not actions.branches:
                hint = "its MultiDiscrete's sizes"
                questions.add("the sizes of its branches", {"actions.branches": f"{BLANK}  # {hint}"})
        elif self._clips_greedy_action and (actions.low is None or actions.high is None):
            questions.add_bounds()

    def head(self, weights: Weights, width: int, profile: Profile, ending: nn.Sequential) -> tuple[Head, list[Finding]]:
        """The distribution for an output of `width` values. What is first done to those is appended to `ending`."""
        if self.role == "q_network":
            return Discrete((width,), samples=False), []
        if self.kind in ("categorical", "multicategorical"):
            if not self.settings.flag("unnormalized_log_prob", default=True):
                ending.append(Log())
            return Discrete(self._branches(width, profile)), []
        if self.kind not in ("gaussian", "multivariategaussian", "deterministic"):
            raise custom_network(weights.label, f"a model of the class {self.settings.text('class')}")

        head = Continuous(width)
        bounds = stated_bounds(profile, width)
        if bounds and self._clips_greedy_action:
            ending.append(Clip(*bounds))
            head = dataclasses.replace(head, bounds=bounds)
        if self.kind == "deterministic":
            return head, []

        head = dataclasses.replace(head, log_std=self._log_std(weights, width))
        if not self.settings.flag("clip_actions"):
            return head, []
        if bounds:
            return dataclasses.replace(head, squash=Clip(*bounds), greedy_squash=nn.Identity(), bounds=bounds), []
        message = (
            "Training clipped sampled actions to their bounds, which the files do not record, so the model's samples "
            "are not clipped. Its deterministic action is exact. Set actions.low and actions.high."
        )
        return head, [Finding("bounds-unrecorded", "warning", message)]

    @property
    def _clips_greedy_action(self) -> bool:
        """A Gaussian's `clip_actions` clips only its samples."""
        if self.kind == "deterministic":
            return self.settings.flag("clip_actions")
        return self.settings.flag("clip_mean_actions") and not self.is_release_1

    def _branches(self, width: int, profile: Profile) -> tuple[int, ...]:
        if self.kind == "categorical":
            return (width,)
        branches = tuple(profile.actions.branches or ())
        if sum(branches) != width:
            raise ActionMismatchError(
                f"actions.branches is {list(branches)}, but the policy gives {width} scores, one for each action of "
                "each branch. Correct it."
            )
        return branches

    def _log_std(self, weights: Weights, size: int) -> Tensor:
        log_std = weights.take("log_std_parameter", 1).expand(size)
        if self.settings.flag("clip_log_std", default=True):
            log_std = log_std.clamp(self.settings.number("min_log_std", -20), self.settings.number("max_log_std", 2))
        if self.kind == "multivariategaussian" and self.is_release_1:
            return 2 * log_std  # Release 1 passes the variances where torch takes the stds.
        return log_std
