"""The weights of the old stack's TensorFlow models, under the names and in the layouts of its torch models.

Graph mode saves them by name. `tf2` saves a bare list, in the order in which Keras holds the layers.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.checkpoints.spaces import Box, DiscreteSpace, leaves
from bridge.errors import UnsupportedError
from bridge.sources.rllib.layers import filter_count
from bridge.sources.rllib.saved import Saved

_PLAIN = {"/kernel": "._model.0.weight", "/bias": "._model.0.bias"}
_NOISY = {"_sigma_w": ".sigma_w", "_sigma_b": ".sigma_b", "_fc_w": ".w", "_fc_b": ".b"}
_LSTM = {"/kernel": ".weight_ih_l0", "/recurrent_kernel": ".weight_hh_l0", "/bias": ".bias_ih_l0"}
_CRITIC = "_value_branch"


@dataclass(frozen=True)
class _Layer:
    """`variables` maps the ending of each variable's name to that of torch's. A `dense` 1x1 convolution is linear."""

    name: str
    target: str
    variables: Mapping[str, str] | None = None
    dense: bool = False


def rename(saved: Saved, weights: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    # Whether the critic is shared has had several keys and defaults, so the number of weights is asked instead.
    models = list(_models(saved, saved.family == "policy-gradient" or saved.model.get("vf_share_layers", True)))
    count = sum(len(layer.variables or _PLAIN) for _, model in models for layer in model)
    if saved.family == "policy-gradient" and count != len(weights):
        models = list(_models(saved, False))
    renamed = {}
    if isinstance(weights, Mapping):
        # The first part of a name is the policy's.
        pool = {re.sub(r"lstm_cell(_\d+)?/|:0$", "", str(name).partition("/")[2]): a for name, a in weights.items()}
        layers, seen = [], Counter[str]()
        dense = iter(sorted({name.partition("/")[0] for name in pool if name.startswith("dense")}, key=_natural))
        for layer in (layer for _, model in models for layer in model):
            # Keras numbers a name that has been used before.
            name = f"{layer.name}_{seen[layer.name]}" if seen[layer.name] else layer.name
            name = next(dense, name) if layer.name == "dense" else name
            seen[layer.name] += 1
            layers += [(name + own, layer, end) for own, end in (layer.variables or _PLAIN).items()]
        values = [pool.pop(name, None) for name, _, _ in layers]
        spare = [
            name for name in pool if not re.search("value|target|Adam|_power|timestep|global_step|kl_coeff|^lr$", name)
        ]
    else:
        ordered = (layer for _, model in sorted(models, key=lambda pair: pair[0]) for layer in model)
        layers = [(layer.name, layer, end) for layer in ordered for end in (layer.variables or _PLAIN).values()]
        values, spare = [*weights, *[None] * len(layers)][: len(layers)], ["more"] * (len(weights) > len(layers))
    lacking = [
        name for (name, layer, _), a in zip(layers, values, strict=True) if a is None and _CRITIC not in layer.target
    ]
    if lacking or (spare and saved.family == "policy-gradient"):
        raise UnsupportedError(
            f"The TensorFlow weights in {saved.label} are not those of the stock network that its config describes "
            f"({f'{lacking[0]} is missing' if lacking else f'it also has {spare[0]}'}). It is a custom model or an "
            "algorithm that we do not rebuild, or its params.json is of another run.",
            code="unknown-weights",
        )
    for (_, layer, end), array in zip(layers, values, strict=True):
        if array is not None and _CRITIC not in layer.target:
            array = np.asarray(array)
            array = array[0, 0] if layer.dense and array.ndim == 4 else array
            turned = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
            renamed[layer.target + end] = array if layer.variables is _NOISY else turned
    return renamed


def _models(saved: Saved, shared: bool) -> Iterator[tuple[int, list[_Layer]]]:
    """Each Keras model as it was created, with its rank in the list that `tf2` saves."""
    model, config = saved.model, saved.config
    prefix = "action_model." if saved.family == "sac" else ""
    hiddens = len(config.get("hiddens") or ()) if saved.family == "dqn" else 0
    outputs = not model.get("use_lstm")
    headless = bool(hiddens or model.get("no_final_linear"))
    post = len(model.get("post_fcnet_hiddens") or ())
    depth = len(model.get("fcnet_hiddens", (256, 256)))
    parts = list(leaves(saved.observation_space, sort=True).values())
    images = [isinstance(part, Box) and len(part.shape) == 3 for part in parts]
    if isinstance(saved.observation_space, Box) and images[0]:
        count = filter_count(saved, saved.observation_space.shape)
        yield 0, _vision(prefix, count, post, outputs, headless, shared)
    elif any(len(getattr(part, "shape", ())) > 1 for part in parts) or (
        config.get("_disable_preprocessor_api") and not isinstance(saved.observation_space, Box)
    ):
        for index, part in enumerate(parts):
            if isinstance(part, Box) and images[index]:
                yield 0, _vision(f"{prefix}cnn_{index}.", filter_count(saved, part.shape), 0, False, False, False)
            elif saved.version >= (1, 10):
                rank, kind = (1, "one_hot") if isinstance(part, DiscreteSpace) else (2, "flatten")
                yield rank, _dense(f"{prefix}{kind}_{index}.", depth, False, False, False, False)
        yield 3, _dense(f"{prefix}post_fc_stack.", post, False, False, False, False)
        yield 4, [_Layer("logits", f"{prefix}logits_layer"), _Layer("value_out", _CRITIC)] * outputs
    else:
        yield 0, _dense(prefix, depth + post, outputs, headless, shared, bool(model.get("free_log_std")))
    if model.get("use_lstm"):
        yield 5, [_Layer("lstm", "lstm", _LSTM), _Layer("logits", "_logits_branch"), _Layer("values", _CRITIC)]
    if saved.family == "dqn" and (hiddens or config.get("noisy")):
        yield 6, _q_head("A", hiddens, bool(config.get("noisy")))
        if config.get("dueling"):
            yield 7, _q_head("V", hiddens, bool(config.get("noisy")))


def _dense(prefix: str, depth: int, outputs: bool, headless: bool, shared: bool, free_log_std: bool) -> list[_Layer]:
    actor = [_Layer(f"fc_{i + 1}", f"{prefix}_hidden_layers.{i}") for i in range(depth)]
    if outputs and headless:
        actor[-1:] = [_Layer("fc_out", f"{prefix}_hidden_layers.{max(depth - 1, 0)}")]
    elif outputs:
        actor.append(_Layer("fc_out", f"{prefix}_logits"))
    critic = [_Layer(f"fc_value_{i + 1}", _CRITIC) for i in range(0 if shared else depth)]
    critic.append(_Layer("value_out", _CRITIC))
    if not (free_log_std and outputs):
        return [*actor, *critic] if shared else _by_depth(actor, critic)
    log_std = _Layer("log_std", f"{prefix}_append_free_log_std", {"": ".log_std"})
    return [log_std, *([*actor, *critic] if shared else _by_depth([*actor, None], critic))]


def _vision(prefix: str, count: int, post: int, outputs: bool, headless: bool, shared: bool) -> list[_Layer]:
    names = [f"conv{i + 1}" for i in range(count)]
    if not outputs or headless:
        names = [*names[:-1], "conv_out"] if outputs else names
        names += [f"post_fcnet_{i}" for i in range(post)]
    else:
        names += ["conv_out", *(f"post_fcnet_{i + 1}" for i in range(post))]
    targets = [f"{prefix}_convs.{i}" for i in range(len(names))]
    targets[-1] = f"{prefix}_logits" if outputs and not headless else targets[-1]
    actor: list[_Layer | None] = [
        _Layer(*pair, dense=i >= count) for i, pair in enumerate(zip(names, targets, strict=True))
    ]
    if shared:
        return [*_by_depth(actor, []), _Layer("value_out", _CRITIC)]
    if not outputs:
        actor.insert(count, None)  # Flatten
    critic = [_Layer(f"conv_value_{end}", _CRITIC) for end in (*range(1, count + 1), "out")]
    return _by_depth(actor, [*critic, None])


def _q_head(letter: str, depth: int, noisy: bool) -> list[_Layer]:
    module = "advantage_module" if letter == "A" else "value_module"
    targets = [*(f"{module}.dueling_{letter}_{i}" for i in range(depth)), f"{module}.{letter}"]
    if noisy:
        scope = "q_func/action_value/" if letter == "A" else "q_func/state_value/dueling_"
        names = [*(f"{scope}hidden_{i}" for i in range(depth)), f"{scope}output"]
    else:
        names = [*(f"hidden_{i}" if letter == "A" else "dense" for i in range(depth)), "dense"]
    return [_Layer(*pair, _NOISY if noisy else None) for pair in zip(names, targets, strict=True)]


def _by_depth(*chains: Sequence[_Layer | None]) -> list[_Layer]:
    """Keras lists layers by their distance from the outputs, the farthest first. None is a layer without weights."""
    placed = [(i - len(chain), layer) for chain in chains for i, layer in enumerate(chain) if layer]
    return [layer for _, layer in sorted(placed, key=lambda pair: pair[0])]


def _natural(name: str) -> tuple[int, str]:
    return len(name), name
