"""An experiment's layout: `config.json` beside one `checkpoint_p<n>` folder for each policy."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from bridge.checkpoints.contents import Contents, choose_policy
from bridge.checkpoints.torch_files import peek_index, read_torch_file
from bridge.errors import InputError
from bridge.files import link_chain, read_json
from bridge.files.tracking import find

_CONFIGS = ("config.json", "cfg.json")
_POLICY = re.compile(r"checkpoint_(p\d{1,6})")
_FILE = re.compile(r"(checkpoint|best)_(\d{1,18})_(\d{1,18})(_.*)?\.pth")


class _Counters(NamedTuple):
    """The two numbers in a checkpoint's name."""

    train_step: int
    env_steps: int


def recognize(path: Path) -> bool:
    """Tell whether `path` is an experiment, its config, a policy's folder or a checkpoint."""
    if path.is_dir() or path.name in _CONFIGS:
        return bool(_policy_folders(path))
    # By its name and place it is one even when damaged, and is then reported as such.
    if _FILE.fullmatch(path.name) and _policy_of(path.absolute().parent):
        return True
    index = peek_index(path)
    return all(word in index for word in (b"train_step", b"env_steps", b"best_performance", b"model"))


def survey(path: Path, kind: str | None = None) -> Contents:
    """Find the policies, the step of the checkpoint of that `kind`, and the experiment's name."""
    folders = _policy_folders(path)
    if not folders:
        return contents_of(path, None if _FILE.fullmatch(path.name) else read_torch_file(path))
    config = find_config(next(iter(folders.values())))
    if kind is None and config:
        kind = str(read_config(config).get("load_checkpoint_kind"))
    steps = []
    for folder in folders.values():
        if files := _files(folder, kind or "latest") or _files(folder, None):
            steps.append(_counters(files[-1]).env_steps)
    return Contents(
        policies=tuple(folders) if len(folders) > 1 else (),
        step=max(steps, default=None),
        run=config.parent.name if config else None,
    )


def contents_of(file: Path, content: Any) -> Contents:
    """Find the step and the experiment of one checkpoint. Its `content` is needed only if it was renamed."""
    step = None
    if _FILE.fullmatch(file.name):
        step = _counters(file).env_steps
    elif isinstance(content, dict) and isinstance(content.get("env_steps"), int):
        step = content["env_steps"]
    config = find_config(file)
    return Contents(step=step, run=config.parent.name if config else None)


def policy_name(text: str) -> str:
    """Spell a policy's name as we do: p1 may also be given as 1 or checkpoint_p1."""
    return "p" + text.removeprefix("checkpoint_").removeprefix("p")


def choose_folder(path: Path, policy: str | None) -> Path:
    """The folder of one policy's checkpoints, or `path` if it is one checkpoint."""
    folders = _policy_folders(path)
    if not folders and path.is_dir():
        raise InputError(f"{path} has no checkpoint_p0 folder. Point at an experiment.", code="unknown-checkpoint")
    if not folders:
        folders = {_policy_of(path.absolute().parent) or "p0": path}
    wanted = None if policy is None else policy_name(policy)
    return folders[choose_policy(folders, wanted, path)]


def choose_file(folder: Path, kind: str, *, insist: bool) -> Path:
    """The last checkpoint of that kind, `latest` or `best`; unless we `insist`, the other kind will do."""
    files = _files(folder, kind)
    if not files and not insist:
        files = _files(folder, None)
    if not files:
        name = "best_*.pth" if kind == "best" else "checkpoint_*.pth"
        raise InputError(f"{folder} holds no {name}. Point at the file to convert.", code="missing-file")
    return files[-1]


def find_config(path: Path) -> Path | None:
    """The config beside a checkpoint, or that of the experiment around it. A link's target is looked at first."""
    folders = []
    for place in reversed(link_chain(path.absolute())):
        folders.append(place if place.is_dir() else place.parent)
        while _policy_of(folders[-1]):
            folders.append(folders[-1].parent)
    for folder in folders:
        for name in _CONFIGS:
            if found := find(folder, name):
                return found[0]
    return None


def read_config(path: Path) -> dict[str, Any]:
    """Read an experiment's config.json."""
    config = read_json(path, 16 << 20)
    if not isinstance(config, dict) or "nonlinearity" not in config:
        raise InputError(f"{path} is not a Sample Factory config. Name the experiment's own as source.config.")
    return config


def _policy_folders(path: Path) -> dict[str, Path]:
    """The folders of checkpoints that `path` means, by policy: p0, p1... A config means its experiment."""
    if path.name in _CONFIGS:
        path = path.parent
    if not path.is_dir():
        return {}
    for place in link_chain(path.absolute()):
        if name := _policy_of(place):
            return {name: path}
    folders = {}
    for folder in find(path, "checkpoint_p*"):
        match = _POLICY.fullmatch(folder.name)
        if match and folder.is_dir():
            folders[match[1]] = folder
    if folders:
        names = sorted(folders, key=lambda name: int(name.removeprefix("p")))
        return {name: folders[name] for name in names}
    # The checkpoints may have been copied up beside the config.
    if any((path / name).is_file() for name in _CONFIGS) and _files(path, None):
        return {"p0": path}
    return {}


def _policy_of(folder: Path) -> str | None:
    match = _POLICY.fullmatch((folder.parent if folder.name == "milestones" else folder).name)
    return match[1] if match else None


def _files(folder: Path, kind: str | None) -> list[Path]:
    """List the checkpoints of one kind in the order of training. `kind` None takes both kinds."""
    pattern = "*.pth"
    if kind is not None:
        pattern = "best*.pth" if kind == "best" else "checkpoint*.pth"
    files = [path for path in find(folder, pattern) if _FILE.fullmatch(path.name)]
    return sorted(files, key=_counters)


def _counters(file: Path) -> _Counters:
    train_step, env_steps = file.stem.split("_")[1:3]
    return _Counters(int(train_step), int(env_steps))
