"""An experiment's layout: `config.json` beside one `checkpoint_p<n>` folder for each policy."""

import json
import re
from pathlib import Path
from typing import Any

from bridge.checkpoints.torch_files import peek_index, read_torch_file
from bridge.errors import InputError, MissingKeyError
from bridge.files import read_text
from bridge.files.tracking import find
from bridge.sources.table import Contents

_CONFIGS = ("config.json", "cfg.json")
_POLICY = re.compile(r"checkpoint_(p\d{1,6})")
_FILE = re.compile(r"(checkpoint|best)_(\d{1,18})_(\d{1,18})(_.*)?\.pth")


def recognize(path: Path) -> bool:
    if path.is_dir():
        return bool(policy_folders(path))
    if path.name in _CONFIGS:
        return bool(policy_folders(path.parent))
    # By its name and place it is one even when damaged, and is then reported as such.
    if _FILE.fullmatch(path.name) and _policy_of(path.absolute().parent):
        return True
    index = peek_index(path)
    return all(word in index for word in (b"train_step", b"env_steps", b"best_performance", b"model"))


def survey(path: Path) -> Contents:
    folders = policy_folders(path.parent if path.name in _CONFIGS else path)
    config = find_config(next(iter(folders.values()), path))
    settings = read_config(config) if config else {}
    if not folders:
        files = [path]
    else:
        kind = str(settings.get("load_checkpoint_kind"))
        files = [found[-1] for folder in folders.values() if (found := _files(folder, kind) or _files(folder, None))]
    return Contents(
        policies=tuple(folders) if len(folders) > 1 else (),
        step=max((step for file in files if (step := _step(file)) is not None), default=None),
        run=config.parent.name if config else None,
    )


def policy_name(text: str) -> str:
    """p1 may also be given as 1 or checkpoint_p1."""
    return "p" + text.removeprefix("checkpoint_").removeprefix("p")


def policy_folders(path: Path) -> dict[str, Path]:
    """The folders of checkpoints that `path` means, by policy: p0, p1..."""
    if not path.is_dir():
        return {}
    if name := _policy_of(path.absolute()):
        return {name: path}
    found = {match[1]: one for one in find(path, "checkpoint_p*") if (match := _POLICY.fullmatch(one.name))}
    folders = {name: found[name] for name in sorted(found, key=lambda name: int(name[1:])) if found[name].is_dir()}
    flattened = not folders and any((path / name).is_file() for name in _CONFIGS) and _files(path, None)
    return {"p0": path} if flattened else folders


def choose_folder(path: Path, policy: str | None) -> Path:
    """The folder of one policy's checkpoints, or `path` if it is one checkpoint."""
    folders = policy_folders(path.parent if path.name in _CONFIGS else path)
    if not folders and path.is_dir():
        raise InputError(f"{path} has no checkpoint_p0 folder. Point at an experiment.", code="unknown-checkpoint")
    folders = folders or {_policy_of(path.absolute().parent) or "p0": path}
    if policy is None and len(folders) > 1:
        message = f"{path} holds the policies {', '.join(folders)}. Choose one with --policy, or `all` for each."
        raise MissingKeyError(message, {"source.policy": next(iter(folders))})
    name = next(iter(folders)) if policy is None else f"p{policy.removeprefix('checkpoint_').removeprefix('p')}"
    if name not in folders:
        raise InputError(f"{path} has no policy {policy}. It has: {', '.join(folders)}.", code="unknown-policy")
    return folders[name]


def choose_file(folder: Path, kind: str, insist: bool) -> Path:
    """The last checkpoint of that kind, `latest` or `best`; unless we `insist`, the other kind will do."""
    files = _files(folder, kind) or ([] if insist else _files(folder, None))
    if not files:
        name = "best_*.pth" if kind == "best" else "checkpoint_*.pth"
        raise InputError(f"{folder} holds no {name}. Point at the file to convert.", code="missing-file")
    return files[-1]


def find_config(path: Path) -> Path | None:
    """The config beside a checkpoint, or that of the experiment around it."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    folders = [folder]
    while _policy_of(folders[-1]):
        folders.append(folders[-1].parent)
    return next((found for one in folders for name in _CONFIGS for found in find(one, name)), None)


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(read_text(path, 16 << 20))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut off or not JSON ({error}). Copy it again.", code="damaged-file") from error
    if not isinstance(config, dict) or "nonlinearity" not in config:
        raise InputError(f"{path} is not a Sample Factory config. Name the experiment's own as source.config.")
    return config


def _policy_of(folder: Path) -> str | None:
    match = _POLICY.fullmatch((folder.parent if folder.name == "milestones" else folder).name)
    return match[1] if match else None


def _files(folder: Path, kind: str | None) -> list[Path]:
    """In the order of training. `kind` None takes both kinds."""
    prefix = {None: "", "best": "best"}.get(kind, "checkpoint")
    named = [(match, path) for path in find(folder, f"{prefix}*.pth") if (match := _FILE.fullmatch(path.name))]
    return [path for _, path in sorted(named, key=lambda pair: (int(pair[0][2]), int(pair[0][3])))]


def _step(file: Path) -> int | None:
    if match := _FILE.fullmatch(file.name):
        return int(match[3])
    content = read_torch_file(file)
    step = content.get("env_steps") if isinstance(content, dict) else None
    return step if isinstance(step, int) else None
