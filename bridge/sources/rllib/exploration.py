"""The old stack's `exploration_config`, which says how training turned the network's output into an action."""

from collections.abc import Sequence

from torch import Tensor, nn

from bridge.checkpoints.spaces import Box, flat_size, leaves
from bridge.errors import InputError
from bridge.policy.network import join
from bridge.sources.rllib.saved import RllibPolicy, as_dict, dotted_name

# These add a reward, and leave the action to their `sub_exploration`.
_INTRINSIC_REWARDS = ("Curiosity", "RE3")
# These take the greedy action and disturb it, by an amount that training turns down over time.
_NOISE = ("EpsilonGreedy", "GaussianNoise", "OrnsteinUhlenbeckNoise", "Random")


class ExploringNetwork(nn.Module):
    """Turns a network's output into what the heads take: logits at their temperature, or means without log-stds."""

    def __init__(self, network: nn.Module, saved: RllibPolicy, *, gives_log_std: bool) -> None:
        super().__init__()
        self.network = network
        self.scale = 1 / saved.temperature
        self.kept: list[slice] = []
        start = 0
        for space in leaves(saved.action_space).values():
            size = flat_size(space)
            has_log_std = gives_log_std and isinstance(space, Box)
            width = 2 * size if has_log_std else size
            kept_width = width if saved.samples else size
            if kept_width:
                self.kept.append(slice(start, start + kept_width))
            start += width

    def forward(
        self, inputs: Sequence[Tensor], state: Tensor | None, previous: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        parameters, next_state = self.network(inputs, state, previous)
        parameters = join([parameters[:, columns] for columns in self.kept])
        if self.scale != 1:
            parameters = parameters * self.scale
        return parameters, next_state


def apply_exploration(saved: RllibPolicy, *, deterministic: bool) -> None:
    """Set whether the policy samples and at what temperature. With `deterministic`, samples do not matter."""
    is_dqn = saved.family == "dqn"
    config = as_dict(saved.config.get("exploration_config"))
    name = _type_name(config, "EpsilonGreedy" if is_dqn else "StochasticSampling")
    perturbs_weights = name == "ParameterNoise"
    if perturbs_weights or name in _INTRINSIC_REWARDS:
        config = as_dict(config.get("sub_exploration"))
        name = _type_name(config, "Random" if perturbs_weights else "StochasticSampling")

    if name in ("StochasticSampling", "SoftQ"):
        saved.samples = True
        temperature = config.get("temperature", 1.0) if name == "SoftQ" else 1.0
        _set_temperature(saved, temperature)
    elif name.removeprefix("PerWorker") in _NOISE:
        saved.samples = False
        if not is_dqn and not deterministic:  # Nobody expects DQN's epsilon in a game.
            saved.warn(
                "exploration-left-out",
                f"Training explored with {'ParameterNoise' if perturbs_weights else name} (exploration_config): it "
                "added noise to the greedy action, and did not sample from the network's distribution. That noise is "
                "left out, so the model always takes the greedy action. Set `deterministic: true` to accept this.",
            )
    else:
        saved.samples = not is_dqn
        saved.warn(
            "exploration-left-out",
            f"Training chose its actions with {name} (exploration_config), which cannot be rebuilt. The model acts as "
            "it would with this algorithm's default. Check that it plays as you expect, with `validate`.",
        )


def _set_temperature(saved: RllibPolicy, temperature: float) -> None:
    is_dqn = saved.family == "dqn"
    if is_dqn:
        temperature *= saved.config.get("categorical_distribution_temperature", 1.0)
    if not 1e-12 < temperature < 1e12:
        raise InputError(f"{saved.label} has an impossible temperature. Save it again.", code="damaged-file")
    saved.temperature = float(temperature)
    if is_dqn or temperature != 1:
        saved.add_fact(f"actions are sampled from a softmax at a temperature of {temperature:g}, as in training")


def _type_name(config: dict[str, object], default: str) -> str:
    """One of RLlib's own classes by its short name, and any other in full."""
    name = dotted_name(config.get("type") or default)
    if name.startswith("ray.rllib."):
        return name.rpartition(".")[2]
    return name
