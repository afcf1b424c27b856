"""Choosing a checkpoint in a run of skrl, and gathering the state dicts of one agent."""

import glob
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bridge.checkpoints.contents import Contents, choose_policy
from bridge.errors import InputError
from bridge.files import link_chain
from bridge.files.tracking import find
from bridge.sources.isaac_lab.messages import (
    not_a_checkpoint,
)
from bridge.sources.isaac_lab.runs import choose_checkpoint, read_checkpoint, run_folder

_ROLES = ("policy", "q_network")
SCALERS = ("observation_preprocessor", "state_preprocessor")
# With `store_separately` each role has a file, whose name starts with the agent's if there are several.
_ROLE_FILE = re.compile(r"(?P<prefix>(?:.+_)?)(?P<role>policy|q_network)(?P<suffix>(?:_\d{1,18})?)")
_OTHER_ROLE_FILE = re.compile(r"(.*_)?(value|critic|discriminator)(_\d+)*")
_FILE_PATTERNS = ("agent_*.pt", "best_agent.pt", "policy_*.pt", "best_policy.pt", "q_network_*.pt", "best_q_network.pt")


def survey(path: Path, kind: str | None = None) -> Contents:
    """The run's name, the timestep of its checkpoint of that `kind`, and the agents of a multi-agent run."""
    file = choose_file(path, kind)
    return contents_of(file, read_checkpoint(file, "skrl"))


def choose_file(path: Path, kind: str | None) -> Path:
    """The checkpoint that a file or a run's folder stands for."""
    in_a_run = [f"checkpoints/{pattern}" for pattern in _FILE_PATTERNS]
    return choose_checkpoint(path, kind, [*_FILE_PATTERNS, *in_a_run], _timestep)


def contents_of(file: Path, content: Mapping[str, Any]) -> Contents:
    """The agents in a checkpoint's `content`, the timestep in its name, and its run."""
    return Contents(tuple(_agents(content)), _timestep(file), run_folder(file).name)


def read_modules(file: Path, content: dict[str, Any], agent: str | None) -> tuple[str, dict[str, Any]]:
    """The role that acts, `policy` or `q_network`, and one agent's state dicts by role."""
    if agents := _agents(content):
        content = content[choose_policy(agents, agent, file)]
    for role in _ROLES:
        if isinstance(content.get(role), dict):
            return role, content
    if not all(isinstance(value, np.ndarray) for value in content.values()):
        raise not_a_checkpoint(file, "skrl")
    return _stored_separately(file, content)


def _stored_separately(file: Path, state_dict: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """`file` holds one role's `state_dict`. Its name tells the role, and which files beside it hold the scalers."""
    for place in reversed(link_chain(file)):
        named = _ROLE_FILE.fullmatch(place.stem)
        if named is None:
            continue
        modules = {named["role"]: state_dict}
        for scaler in SCALERS:
            if found := find(place.parent, glob.escape(f"{named['prefix']}{scaler}{named['suffix']}.pt")):
                modules[scaler] = read_checkpoint(found[0], "skrl")
        return named["role"], modules
    if _OTHER_ROLE_FILE.fullmatch(file.stem):
        raise InputError(f"{file} holds a critic. Point at the file of the policy.", code="unknown-checkpoint")
    return "policy", {"policy": state_dict}


def _timestep(file: Path) -> int | None:
    numbered = re.fullmatch(r"(?!best_).*_(\d{1,18})", file.stem)
    return int(numbered[1]) if numbered else None


def _agents(content: Mapping[str, Any]) -> list[str]:
    """The names in a multi-agent file, which has one more level."""
    return [name for name, modules in content.items() if isinstance(modules, dict) and "policy" in modules]
