"""Which framework a path belongs to. Telling that never imports torch."""

import contextlib
import functools
import importlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from bridge.checkpoints.archives import is_packed, unpack
from bridge.checkpoints.contents import Contents, choose_policy
from bridge.checkpoints.other_formats import refuse_other_format
from bridge.errors import InputError, MissingKeyError
from bridge.files import is_lfs_pointer, peek, read_bytes, scratch_folder
from bridge.files.tracking import find, forget_under, watch
from bridge.messages import alternatives, listing
from bridge.profile import Source
from bridge.profile.frameworks import FRAMEWORKS, Framework, Signs
from bridge.profile.model import source_keys


@dataclass(frozen=True)
class OpenCheckpoint:
    """A checkpoint whose framework is known. For an archive, `path` lies in the temporary folder `unpacked_in`.

    `kind` is the profile's `checkpoint_kind`.
    """

    framework: Framework
    path: Path
    unpacked_in: Path | None = None
    kind: str | None = None

    @functools.cached_property
    def contents(self) -> Contents:
        """Its policies, step and run, as far as its source can tell without building a policy."""
        survey = getattr(source_module(self.framework, "find"), "survey", None)
        if survey is None:
            return Contents()
        with watch(None):  # A model does not depend on what only names it.
            if self.kind and "checkpoint_kind" in source_keys(self.framework):
                survey = functools.partial(survey, kind=self.kind)
            contents: Contents = survey(self.path)
        return contents

    def check_policy_name(self, wanted: str | None) -> None:
        """Raise what converting would, if the checkpoint holds several policies and `wanted` is none of them."""
        if len(self.contents.policies) < 2:
            return
        policy_name = getattr(source_module(self.framework, "find"), "policy_name", str)
        choose_policy(self.contents.policies, None if wanted is None else policy_name(wanted), self.path)


def source_module(framework: Framework, part: str) -> ModuleType:
    """Import the `find`, `load` or `live` part of a source."""
    name = f"bridge.sources.{framework.inside or framework.name}"
    if framework.inside and part == "find":
        name += f".{framework.name}"
    return importlib.import_module(f"{name}.{part}")


def recognize(path: Path, *, by_signs: bool = True) -> Framework | None:
    """Find the first framework in the table that takes `path` for its own.

    Without `by_signs`, a trainer's torch files are plain ones, and its folders nothing. Folders and archives are
    searched in that way first, as 0.1.0 did, so that one with a profile or an exported model still gives that alone.
    """
    for framework in FRAMEWORKS:
        if (by_signs or framework.signs is None) and _recognizes(framework, path):
            return framework
    return None


def recognize_run(folder: Path) -> Framework | None:
    """Find the framework of a plain folder of numbered checkpoint folders. As one model, it stands for the latest."""
    for inner in folder.glob("checkpoint[_-][0-9]*"):
        if inner.is_dir() and (framework := recognize(inner)):
            return framework
    return None


@contextlib.contextmanager
def open_checkpoint(source: Source) -> Iterator[OpenCheckpoint]:
    """Detect a profile's checkpoint. An archive of one is unpacked for the length of the block."""
    path = source.checkpoint
    if not path.is_dir() and (len(peek(path)) < 64 or is_lfs_pointer(path)):
        read_bytes(path)  # Says why: missing, empty, unreadable or a Git LFS pointer.
    named = next((framework for framework in FRAMEWORKS if framework.name == source.framework), None)
    found = named if named and _recognizes(named, path) else _detect(path, source)
    if found is None and is_packed(path):
        with _open_archive(source, named) as opened:
            yield opened
        return

    found = found or recognize_run(path)
    if found is None and (run := _only_run(path, named)):
        found, path = run.framework, run.path
    framework = named or found
    if framework is None:
        raise _unknown_checkpoint(path)
    yield OpenCheckpoint(framework, _with_named_folders(path), kind=source.checkpoint_kind)


@contextlib.contextmanager
def naming_files_in_archive(unpacked_in: Path | None, archive: Path) -> Iterator[None]:
    """Make errors name files by their place in `archive`, since the folder that it is `unpacked_in` will be gone."""
    try:
        yield
    except InputError as error:
        if unpacked_in is not None:
            temporary, shown = str(unpacked_in), str(archive.parent)
            error.args = (str(error).replace(temporary, shown),)
            if isinstance(error, MissingKeyError):
                error.reason = error.reason.replace(temporary, shown)
                error.keys = {key: value.replace(temporary, shown) for key, value in error.keys.items()}
        raise


@contextlib.contextmanager
def _open_archive(source: Source, named: Framework | None) -> Iterator[OpenCheckpoint]:
    archive = source.checkpoint
    with scratch_folder() as folder:
        unpack(archive, folder / archive.name)
        try:
            with naming_files_in_archive(folder, archive):
                found, inner = _search_archive(folder / archive.name, source)
                framework = named or found
                if framework is None:
                    raise _unknown_checkpoint(inner)
                yield OpenCheckpoint(framework, inner, unpacked_in=folder, kind=source.checkpoint_kind)
        finally:
            forget_under(folder)


def _with_named_folders(path: Path) -> Path:
    """Spell out any `..`, since sources tell a run, a policy and where their settings lie by the names of folders.

    Links after it are kept, so that a batch still sees when they lead elsewhere.
    """
    for folder in (path, *path.parents):
        if folder.name == "..":
            return folder.resolve() / path.relative_to(folder)
    return path


def _only_run(folder: Path, named: Framework | None) -> OpenCheckpoint | None:
    """As one model, a folder of a trainer's runs, such as `results`, stands for its only run."""
    runs = []
    for framework in FRAMEWORKS:
        if framework.signs and named in (None, framework):
            for inner in find(folder, "*"):
                if inner.is_dir() and _recognizes(framework, inner):
                    runs.append(OpenCheckpoint(framework, inner))
    if len(runs) > 1:
        raise InputError(
            f"{folder} holds {len(runs)} runs: {listing(run.path.name for run in runs)}. Point at one, or convert the "
            "folder as a batch.",
            code="unknown-checkpoint",
        )
    return runs[0] if runs else None


def _recognizes(framework: Framework, path: Path) -> bool:
    """Whether `path` is a checkpoint or a run of this framework."""
    if framework.signs is None:
        return bool(source_module(framework, "find").recognize(path))
    if not path.is_dir():
        return _has_signs(framework.signs, path)
    for pattern in framework.signs.files:
        # A few, so that one file that is still being written does not hide a run.
        if any(_has_signs(framework.signs, file) for file in find(path, pattern)[:4]):
            return True
    return False


def _has_signs(signs: Signs, file: Path) -> bool:
    from bridge.checkpoints.torch_files import peek_index  # With numpy, which an unchanged batch may not need.

    index = peek_index(file)
    return all(re.search(word, index) for word in signs.words)


def _detect(path: Path, source: Source) -> Framework | None:
    """A framework's torch file is read as a plain one if the profile has the keys for that, such as `layers`."""
    found = recognize(path)
    if found is None or found.signs is None:
        return found
    for framework in FRAMEWORKS[FRAMEWORKS.index(found) :]:
        if source.model_fields_set <= source_keys(framework).keys() and _recognizes(framework, path):
            return framework
    return found


def _search_archive(path: Path, source: Source) -> tuple[Framework | None, Path]:
    """Go down through the folders that an archive puts around its checkpoint."""
    with contextlib.suppress(InputError):
        found, inner = _descend(path, source, by_signs=False)
        if found and found.signs is None:
            return found, inner
    return _descend(path, source, by_signs=True)


def _descend(path: Path, source: Source, *, by_signs: bool) -> tuple[Framework | None, Path]:
    while True:
        found = recognize(path, by_signs=by_signs) if path.is_dir() else _detect(path, source)
        found = found or recognize_run(path)
        if found:
            return found, path
        deeper = _only_entry(path, by_signs=by_signs)
        if deeper is None:
            return None, path
        path = deeper


def _only_entry(folder: Path, *, by_signs: bool) -> Path | None:
    """A folder's one checkpoint, or else its one folder or file, whatever notes and thumbnails lie beside it."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    known = [entry for entry in entries if recognize(entry, by_signs=by_signs)]
    if len(known) > 1:
        raise InputError(
            f"{folder} holds {len(known)} checkpoints, such as {known[0].name} and {known[1].name}. Unpack it, and "
            "convert the folder or one of them.",
            code="unknown-checkpoint",
        )
    choices = known or [entry for entry in entries if entry.is_dir()] or entries
    return choices[0] if len(choices) == 1 else None


def _unknown_checkpoint(path: Path) -> InputError:
    refuse_other_format(path)
    problem = "is damaged, or is no checkpoint that we know"
    if path.is_dir():
        problem = "holds no checkpoint that we know, or one that was only partly copied"
        for entry in itertools.islice(path.glob("*"), 1000):
            if is_lfs_pointer(entry):
                read_bytes(entry)  # Raises the error that explains Git LFS.
    known = alternatives(framework.checkpoints for framework in FRAMEWORKS if framework.checkpoints)
    message = f"{path} {problem}. Point at {known}, or set source.framework in a profile."
    return InputError(message, code="unknown-checkpoint")
