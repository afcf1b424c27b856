"""Many distinct checkpoints, made quickly from one that a framework saved."""

import io
import pickle
import shutil
import zipfile

import numpy as np
import torch

from tests.paths import CASES

PPO = CASES / "sb3_ppo_mlp/model.zip"


def sb3_variant(path, seed, original=PPO, change=None):
    """A copy of an SB3 zip with other weights. `change` may edit them further."""
    path.parent.mkdir(parents=True, exist_ok=True)
    chance = torch.Generator().manual_seed(seed)
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            if name == "policy.pth":
                weights = torch.load(io.BytesIO(data), weights_only=True)
                for value in weights.values():
                    value += 0.01 * torch.randn(value.shape, generator=chance)
                if change:
                    change(weights)
                torch.save(weights, file := io.BytesIO())
                data = file.getvalue()
            copy.writestr(name, data)
    return path


def rllib_variant(path, seed, original, factor=1.0):
    """A copy of a new-stack checkpoint with other weights, all times `factor`."""
    shutil.copytree(original, path)
    random = np.random.default_rng(seed)
    for file in path.glob("learner_group/learner/rl_module/*/module_state.pkl"):
        weights = pickle.loads(file.read_bytes())
        for name, value in weights.items():
            if name.endswith("weight"):
                weights[name] = (factor * (value + random.normal(0, 0.01, value.shape))).astype(value.dtype)
        file.write_bytes(pickle.dumps(weights))
    return path
