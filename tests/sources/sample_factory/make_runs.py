"""Writes runs/*.zip with Sample Factory itself: its own model, with random weights, and the actions that it takes.

Sample Factory pins an older numpy and gymnasium, so run this in an environment of its own:

    python make_runs.py FOLDER [RUN...]
"""

import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from sample_factory.algo.utils.action_distributions import argmax_actions
from sample_factory.cfg.arguments import default_cfg
from sample_factory.model.actor_critic import create_actor_critic
from sample_factory.model.model_utils import get_rnn_size

STEPS = 8


def vector(size):
    return Box(-np.inf, np.inf, (size,))


def image(*shape):
    return Box(0, 255, shape, np.uint8)


PIXELS = {"obs_scale": 255.0, "use_rnn": False}
RUNS = {
    "convnet_simple": ({"obs": image(1, 36, 52)}, Discrete(5), PIXELS),
    "convnet_atari": (
        {"obs": image(2, 44, 36)},
        vector(2),
        PIXELS | {"encoder_conv_architecture": "convnet_atari", "normalize_input": False, "nonlinearity": "relu"},
    ),
    "resnet": (
        {"obs": image(3, 13, 18)},
        vector(2),
        PIXELS | {"encoder_conv_architecture": "resnet_impala", "normalize_input": False, "obs_subtract_mean": 0.5},
    ),
    "dict_lstm": (
        {"speed": vector(3), "obs": image(3, 20, 28), "goal": vector(3)},
        vector(3),
        {
            **{"encoder_conv_architecture": "convnet_impala", "obs_subtract_mean": 128.0, "obs_scale": 128.0},
            **{"normalize_input_keys": ["obs", "speed"], "rnn_type": "lstm", "rnn_num_layers": 2},
        },
    ),
    "separate_fixed_std": (
        {"obs": vector(5)},
        vector(3),
        {
            **{"actor_critic_share_weights": False, "decoder_mlp_layers": [7], "rnn_num_layers": 2},
            **{"adaptive_stddev": False, "continuous_tanh_scale": 1.5, "nonlinearity": "tanh"},
        },
    ),
    "mixed_tuple": ({"obs": vector(4)}, Tuple([Discrete(3), vector(2), Discrete(4), vector(1)]), {"use_rnn": False}),
    "no_layers": ({"obs": vector(4)}, Discrete(6), {"encoder_mlp_layers": [], "normalize_input": False}),
    "limits": ({"obs": vector(4)}, vector(4), {"use_rnn": False}),
}


def randomize(model):
    """Three values for each weight keep the zip small."""
    for name, values in model.state_dict().items():
        if "running_var" in name:
            values.copy_(2.0 ** torch.randint(-3, 2, values.shape))
        elif not name.endswith("count"):
            scale = 1.3 / values[0].numel() ** 0.5 if values.ndim > 1 and "running" not in name else 0.3
            values.copy_(torch.randint(-1, 2, values.shape) * scale)


def drive_to_limits(model):
    """Log-stds beyond both ends of their range, and variances far below the normalizer's epsilon."""
    for name, values in model.state_dict().items():
        if name.endswith("distribution_linear.bias"):
            values[4:] = torch.tensor([-20.0, 20.0, -7.0, 7.0])
        elif name.endswith("obs.running_var"):
            values.fill_(1e-7)
        elif name.endswith("obs.running_mean"):
            values.zero_()


def play(model, cfg, observations):
    """Each step's distribution, as `enjoy` gets it."""
    state = torch.zeros(1, get_rnn_size(cfg))
    for step in range(STEPS):
        given = {key: torch.tensor(values[step : step + 1]).float() for key, values in observations.items()}
        state = model(model.normalize_obs(given), state)["new_rnn_states"]
        yield model.action_distribution()


def make(name, spaces, actions, settings):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    cfg = default_cfg(env=name, experiment=name)
    small = {"encoder_mlp_layers": [12, 8], "encoder_conv_mlp_layers": [8], "rnn_size": 6}
    vars(cfg).update(small | settings | {"train_dir": "train_dir", "git_hash": "unknown", "git_repo_name": "unknown"})
    model = create_actor_critic(cfg, Dict(spaces), actions).eval()
    randomize(model)
    observations = {
        key: random.integers(0, 256, (STEPS, *space.shape), np.uint8)
        if space.dtype == np.uint8
        else random.normal(0, 2, (STEPS, *space.shape)).astype(np.float32)
        for key, space in sorted(spaces.items())
    }
    if name == "limits":
        drive_to_limits(model)
        observations["obs"] /= 200  # Most stay within the normalizer's clip, and some do not.
    optimizer = torch.optim.Adam(model.parameters(), lr=0.0)
    if "mixed" in name:
        sum(one.log_prob(one.sample().detach()).sum() for one in play(model, cfg, observations)).backward()
        optimizer.step()
    columns = {"continuous": [], "std": [], "discrete": [], "probabilities": []}
    with torch.no_grad():
        for whole in play(model, cfg, observations):
            parts = getattr(whole, "distributions", [whole])
            boxes, choices = ([part for part in parts if hasattr(part, "means") == box] for box in (True, False))
            rows = map(argmax_actions, boxes), (one.stddevs for one in boxes)
            rows += map(argmax_actions, choices), (one.probs for one in choices)
            for column, row in zip(columns.values(), rows, strict=True):
                column.append([value for values in row for value in values.ravel().tolist()])
        if name == "limits":
            first = next(play(model, cfg, observations))
            columns["sampled_std"] = [torch.cat([first.sample() for _ in range(20_000)]).std(0).tolist()]
    checkpoint, reference = io.BytesIO(), io.BytesIO()
    counters = {"train_step": 1, "env_steps": 32, "best_performance": np.float64(1.0)}
    torch.save(counters | {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint)
    arrays = {f"obs_{index}": values for index, values in enumerate(observations.values())}
    np.savez(reference, **arrays, **{key: np.array(rows) for key, rows in columns.items() if rows[0]})
    return {
        "config.json": json.dumps(vars(cfg)),
        "checkpoint_p0/checkpoint_000000001_32.pth": checkpoint.getvalue(),
        "reference.npz": reference.getvalue(),
    }


if __name__ == "__main__":
    for name in sys.argv[2:] or RUNS:
        with zipfile.ZipFile(Path(sys.argv[1]) / f"{name}.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
            for member, data in make(name, *RUNS[name]).items():
                archive.writestr(member, data)
