"""A policy from an RLlib checkpoint on disk."""

import contextlib
import json
from pathlib import Path

from bridge.dependencies import find
from bridge.errors import InputError
from bridge.files import read_text
from bridge.policy import Policy
from bridge.profile import Profile
from bridge.sources.rllib.assemble import assemble
from bridge.sources.rllib.find import Checkpoint, choose_policy, locate, policy_paths
from bridge.sources.rllib.new_files import read_new
from bridge.sources.rllib.new_network import new_network
from bridge.sources.rllib.observations import observe
from bridge.sources.rllib.saved import Saved


def load(profile: Profile) -> Policy:
    source = profile.source
    checkpoint = locate(source.checkpoint)
    paths = policy_paths(checkpoint)
    name = choose_policy(list(paths), source.policy, checkpoint)
    saved = read_new(checkpoint, name, paths[name], source)
    saved.title = f"{_version(checkpoint)}, {saved.title}".lstrip(", ")
    observed = observe(saved)
    return assemble(saved, observed, *new_network(saved, observed), source)


def _version(checkpoint: Checkpoint) -> str:
    for name in ("rllib_checkpoint.json", "metadata.json"):
        for file in find(checkpoint.root, name):
            with contextlib.suppress(InputError, ValueError, LookupError, TypeError, RecursionError):
                return str(json.loads(read_text(file))["ray_version"])[:20]
    return ""
