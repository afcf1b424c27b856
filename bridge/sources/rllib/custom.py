"""The user's own RLModule or TorchModelV2, run as the network between our steps and our heads."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bridge.checkpoints.records import Record
from bridge.checkpoints.spaces import Box, CompositeSpace, DiscreteSpace, Space, flat_size
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.policy.network import join, split
from bridge.policy.weights import Weights
from bridge.profile import Source
from bridge.sources.code import imported
from bridge.sources.gym_spaces import gym_space
from bridge.sources.rllib.actions import Spread, parameter_count
from bridge.sources.rllib.observations import Observed
from bridge.sources.rllib.old_network import old_network, own_weights
from bridge.sources.rllib.saved import Saved, class_name

_DISTRIBUTIONS = ("DiagGaussian", "SquashedGaussian", "Categorical", "MultiCategorical", "MultiDistribution")
# What the old stack wraps round a custom model.
_WRAPPERS = ("advantage_module.", "value_module.", "_curiosity_", "_optimizer_variables")
_LSTM_WRAPPER = ("lstm.", "_logits_branch.", "_value_branch.")


def custom_network(saved: Saved, observed: Observed, source: Source) -> tuple[nn.Module, Spread]:
    """Built by the profile's factory, and filled from the checkpoint."""
    if not source.factory:
        raise MissingKeyError(
            f"{saved.label} has the custom model {saved.custom}. Its weights are saved, but what it does with them is "
            "your code, which runs only if you name it.",
            {"source.factory": f"my_model.py:{saved.custom.rpartition('.')[2]}"},
        )
    with imported(source.factory) as factory, torch.random.fork_rng(devices=[]):
        if saved.stack == "old":
            return _old_model(saved, observed, factory, source)
        options = {
            "observation_space": gym_space(saved.module_space or saved.observation_space),
            "action_space": gym_space(saved.action_space),
            "model_config": _plain(saved.model),
        }
        module = factory(*source.args, **options | source.kwargs)
        if not hasattr(module, "forward_inference"):
            raise InputError(f"{source.factory} gives no RLModule. Name its class, or a function that returns one.")
        # An inference-only module is saved without its critic; a learner's has target networks that a new one lacks.
        optional = module.get_non_inference_attributes() if hasattr(module, "get_non_inference_attributes") else []
        _fill(
            module, saved.weights, source.factory, (*(f"{name}." for name in optional), "_old_", "_target_", "target_")
        )
        return module_network(saved, observed, module)


def module_network(saved: Saved, observed: Observed, module: Any) -> tuple[nn.Module, Spread]:
    """`module` is an RLModule that is ours to change."""
    module.eval()
    kinds = [kind.__name__ for kind in type(module).__mro__]
    if any("DQN" in kind for kind in kinds) and hasattr(module, "compute_q_values"):
        saved.family = "dqn"
    distribution = module.get_inference_action_dist_cls()
    # RLlib makes subclasses on the fly that only bind arguments.
    name = next(
        class_name(kind) for kind in distribution.__mro__ if not kind.__name__.endswith(("Partial", "_partial"))
    )
    if not (name.startswith("ray.rllib.") and name.rpartition(".Torch")[2] in _DISTRIBUTIONS):
        raise UnsupportedError(
            f"{saved.label} has the action distribution {name}, which we cannot rebuild. Wrap the module in a torch "
            "module that returns actions, and convert that.",
            code="custom-policy",
        )
    if saved.family != "dqn":
        saved.family = "sac" if name.endswith("SquashedGaussian") else "policy-gradient"
    return _Module(saved, observed, module), Spread()


def nested(space: Space, parts: Sequence[Any]) -> Any:
    """The leaves of `space`, put back into dicts and tuples."""
    remaining = iter(parts)

    def build(space: Space) -> Any:
        if not isinstance(space, CompositeSpace):
            return next(remaining)
        built = {key: build(part) for key, part in space.spaces.items()}
        return tuple(built.values()) if space.is_tuple else built

    return build(space)


def _flat(value: Any) -> list[Any]:
    """The leaves of a state."""
    if isinstance(value, Mapping | list | tuple):
        parts = [value[key] for key in sorted(value)] if isinstance(value, Mapping) else value
        return [leaf for part in parts for leaf in _flat(part)]
    return [value]


def _like(form: Any, values: list[Tensor]) -> Any:
    if isinstance(form, Mapping):
        return {key: _like(form[key], values) for key in sorted(form)}
    return type(form)(_like(part, values) for part in form) if isinstance(form, list | tuple) else values.pop(0)


class _Stateful(nn.Module):
    """Packs a model's nested state into one row for each agent."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.form = model, model.get_initial_state()
        self.start = [torch.as_tensor(leaf, dtype=torch.float32).detach() for leaf in _flat(self.form)]
        self.initial_state = torch.cat([leaf.flatten() for leaf in self.start]) if self.start else None

    def unpack(self, state: Tensor) -> Any:
        pieces = split(state, [leaf.numel() for leaf in self.start])
        return _like(self.form, [x.reshape(-1, *leaf.shape) for x, leaf in zip(pieces, self.start, strict=True)])

    def pack(self, state: Any) -> Tensor | None:
        return (
            join([x.reshape(-1, leaf.numel()) for x, leaf in zip(_flat(state), self.start, strict=True)])
            if self.start
            else None
        )


class _Module(_Stateful):
    def __init__(self, saved: Saved, observed: Observed, module: Any) -> None:
        super().__init__(module)
        self.flat, self.space, self.q_values = observed.parts[0].flat, saved.observation_space, saved.family == "dqn"
        self.indices = [isinstance(part.space, DiscreteSpace) and not part.flat for part in observed.parts]
        self.shapes = [
            () if isinstance(p.space, DiscreteSpace) and not p.space.multi else p.shape for p in observed.parts
        ]

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: None) -> tuple[Tensor, Tensor | None]:
        given = zip(inputs, self.indices, self.shapes, strict=True)
        parts = (
            [join(inputs)] if self.flat else [x.reshape(-1, *shape).long() if index else x for x, index, shape in given]
        )
        # A module with state takes a time axis.
        parts = parts if state is None else [x[:, None] for x in parts]
        batch = {"obs": parts[0] if self.flat else nested(self.space, parts)}
        if state is not None:
            batch["state_in"] = self.unpack(state)
        outputs = self.model.compute_q_values(batch) if self.q_values else self.model.forward_inference(batch)
        if not self.q_values and ("actions" in outputs or "action_dist_inputs" not in outputs):
            raise UnsupportedError(
                f"{type(self.model).__name__} chooses its own actions, so their distribution is not known. Return "
                "only `action_dist_inputs`, or wrap it in a torch module and convert that.",
                code="custom-policy",
            )
        parameters = outputs["qf_preds" if self.q_values else "action_dist_inputs"]
        return parameters.flatten(1), self.pack(outputs.get("state_out"))


class _Model(_Stateful):
    """A TorchModelV2, which takes the preprocessed observation and restores its structure by itself."""

    def __init__(self, model: Any, shape: Sequence[int]) -> None:
        super().__init__(model)
        self.shape = shape

    def forward(self, inputs: Sequence[Tensor], state: Tensor | None, previous: None) -> tuple[Tensor, Tensor | None]:
        x = join([x.flatten(1) for x in inputs]).reshape(-1, *self.shape)
        if state is None:
            return self.model({"obs": x}, [], None)[0], None
        parameters, after = self.model({"obs": x}, self.unpack(state), torch.ones(len(x), dtype=torch.int32))
        return parameters, self.pack(after)


class _Trunk(_Model):
    """The same, inside RLlib's LSTM or Q-value heads."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward([x], None, None)[0]


def _old_model(saved: Saved, observed: Observed, factory: Any, source: Source) -> tuple[nn.Module, Spread]:
    flat = any(part.flat for part in observed.parts)
    if not flat and isinstance(saved.observation_space, CompositeSpace | DiscreteSpace):
        message = f"{saved.label} has a custom model with the preprocessors turned off, which we do not rebuild."
        raise UnsupportedError(message, code="custom-policy")
    space = gym_space(saved.observation_space)
    if flat:
        size = flat_size(saved.observation_space)
        original, space = space, gym_space(Box(-np.ones(size), np.ones(size), np.dtype(np.float32)))
        space.original_space = original
    # Ray 1 records only the keys that were set. The user's model has imported the defaults by now; we never do.
    defaults = getattr(sys.modules.get("ray.rllib.models.catalog"), "MODEL_DEFAULTS", {})
    lstm, config = bool(saved.model.get("use_lstm")), defaults | _plain(saved.model)
    outputs: int | None = None if lstm else parameter_count(saved)
    if saved.family == "dqn" and saved.config.get("hiddens"):
        outputs, config["no_final_linear"] = [256, *config["fcnet_hiddens"]][-1], True
    arguments = space, gym_space(saved.action_space), outputs, config, "default_model", *source.args
    # RLlib offers custom_model_config as arguments, and passes none if one is refused. Its own wrappers refuse all.
    wrapped = lstm or saved.family == "dqn"
    options = {} if wrapped else config.get("custom_model_config", {})
    try:
        inspect.signature(factory).bind_partial(*arguments, **options)
    except TypeError:
        options = {}
    model = factory(*arguments, **options | source.kwargs)
    if not (isinstance(model, nn.Module) and hasattr(model, "view_requirements")):
        raise InputError(f"{source.factory} gives no TorchModelV2. Name its class, or a function that returns one.")
    _fill(model, own_weights(saved), str(source.factory), _WRAPPERS + _LSTM_WRAPPER * lstm)
    views: Any = model.view_requirements
    if extra := [key for key, view in views.items() if key != "obs" or np.any(np.asarray(view.shift) != 0)]:
        raise UnsupportedError(
            f"{source.factory} reads {', '.join(extra)} through view requirements, and a model in Unity is given only "
            "the current observation. Train without them.",
            code="custom-policy",
        )
    if wrapped:
        return old_network(saved, observed, _Trunk(model.eval(), space.shape))
    return _Model(model.eval(), space.shape), Spread()


def _fill(module: nn.Module, weights: Weights, reference: str, optional: tuple[str, ...]) -> None:
    """Weights whose names start with one of `optional` may be on one side only."""
    own = {
        name: value
        for name, value in module.state_dict().items()
        if not (name.startswith(optional) and name not in weights)
    }
    shared = {
        name for name in own if name in weights and np.shape(weights.arrays[weights.prefix + name]) == own[name].shape
    }
    if odd := sorted(name for name in {*own, *weights.names} - shared if not name.startswith(optional)):
        raise InputError(
            f"The weights of {reference} and of {weights.label} differ in name or shape: {', '.join(odd[:4])}. Name "
            "the class that was trained, with the same arguments.",
            code="weights-mismatch",
        )
    module.load_state_dict({name: torch.tensor(weights.array(name)) for name in sorted(shared)}, strict=False)


def _plain(value: Any) -> Any:
    """A saved config, with torch's layer classes back in place. Any other object is left inert."""
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, Record) and value.args is None and value.name.startswith("torch.nn.modules."):
        found = getattr(nn, value.short_name, None)
        return found if isinstance(found, type) else value
    return value
