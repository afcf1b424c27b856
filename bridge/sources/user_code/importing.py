"""Importing the code that a profile names, apart from whatever the calling program has imported."""

import builtins
import contextlib
import importlib
import importlib.abc
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from bridge.errors import InputError
from bridge.files import read_bytes
from bridge.files.origins import is_installed
from bridge.files.tracking import note_file
from bridge.profile.frameworks import FRAMEWORKS
from bridge.sources.user_code.failures import call_user_code, running_user_code

_lock = threading.RLock()
# We hold on to these packages' classes, so each is imported once, even where it is installed in editable form.
_SHARED = {"__main__", "bridge", "numpy", "onnx", "yaml", *sys.stdlib_module_names}
for _framework in FRAMEWORKS:
    _SHARED.update(_framework.packages)


@contextlib.contextmanager
def imported(reference: str) -> Iterator[Any]:
    """The object that `file.py:name` or `module:name` names. The block reports failures as `running_user_code` does.

    The code sees the modules beside it, as it would if it were run as a script. Afterwards `sys.modules` and `sys.path`
    are the caller's again, since the caller, or the next profile, may have a `model.py` of its own.
    """
    where, _, name = reference.rpartition(":")
    is_file = where.endswith(".py")
    scope = _ImportScope(Path(where).absolute().parent if is_file else Path.cwd())
    importlib.invalidate_caches()
    with scope.entered(), running_user_code(f"loading {reference}"):
        if is_file:
            value = scope.run_file(Path(where))
        else:
            value = call_user_code(importlib.import_module, where)
            _track_file(value)
        for part in name.split("."):
            if not hasattr(value, part):
                raise InputError(f"{where} has no {name}. Correct the name after the colon in the profile.")
            value = getattr(value, part)
        yield value


class _ImportScope(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """The modules and the search path of one profile's code, which replace the caller's while the scope is entered."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = [str(folder), *sys.path]
        self.modules: dict[str, ModuleType] = {}
        self.hidden: dict[str, ModuleType] = {}
        self.active = False

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with _lock:
            if self.active:
                yield
                return
            callers_path, wrote_bytecode = list(sys.path), sys.dont_write_bytecode
            self.hidden = self._take_local_modules()
            sys.modules.update(self.modules)
            sys.path[:] = self.path
            sys.meta_path.insert(0, self)
            sys.dont_write_bytecode = True
            self.active = True
            try:
                yield
            finally:
                self.active = False
                sys.dont_write_bytecode = wrote_bytecode
                sys.meta_path.remove(self)
                self.path = list(sys.path)
                sys.path[:] = callers_path
                self.modules = self._take_local_modules()
                sys.modules.update(self.hidden)
                for module in self.modules.values():
                    _track_file(module)

    def run_file(self, path: Path) -> ModuleType:
        name = path.stem
        if name in sys.modules or name in _SHARED:
            name = f"_profile_{name}"
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path.absolute())
        self.run_source(module, read_bytes(path))
        return module

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Take over the import of the user's source files, and of the caller's modules that nothing here replaces."""
        if name.partition(".")[0] in _SHARED:
            return None
        spec = PathFinder.find_spec(name, path)
        if name in self.hidden and path is None and self._is_callers(self.hidden[name], spec):
            return ModuleSpec(name, self)
        if spec and isinstance(spec.loader, SourceFileLoader) and not is_installed(spec.loader.path):
            spec.loader = _ScopedLoader(name, spec.loader.path, self)
            return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Hand back a package of the caller's. Python returns whatever a loader leaves in `sys.modules`."""
        for name, original in self.hidden.items():
            if name.partition(".")[0] == module.__name__:
                sys.modules[name] = original

    def run_source(self, module: ModuleType, source: bytes) -> None:
        # An import inside `forward` runs long after `imported` has ended, and must find the same modules.
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        # Compiled afresh: cached bytecode misses an edit of the same size within the same second.
        code = call_user_code(compile, source, module.__file__, "exec", dont_inherit=True)
        call_user_code(exec, code, vars(module))

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if self.active or name.partition(".")[0] in _SHARED:
            return call_user_code(builtins.__import__, name, *args, **kwargs)
        with self.entered():
            return call_user_code(builtins.__import__, name, *args, **kwargs)

    def _is_callers(self, module: ModuleType, found: ModuleSpec | None) -> bool:
        """Whether an import should give the caller's `module`, when a search of our path has `found` this."""
        if found is None:
            return True
        if found.origin is None:  # A folder without __init__.py, which has no code to run again.
            return False
        if self._is_beside(found.name):
            return False
        return Path(found.origin).resolve() == Path(_location(module)).resolve()

    def _is_beside(self, name: str) -> bool:
        return (self.folder / f"{name}.py").is_file() or (self.folder / name / "__init__.py").is_file()

    def _take_local_modules(self) -> dict[str, ModuleType]:
        """Remove from `sys.modules` every package that is not installed, or has a namesake in the folder."""
        local = set()
        for name, module in list(sys.modules.items()):
            if "." in name or name in _SHARED:
                continue
            location = _location(module)
            if (location and not is_installed(location)) or self._is_beside(name):
                local.add(name)
        names = [name for name in list(sys.modules) if name.partition(".")[0] in local]
        return {name: sys.modules.pop(name) for name in names}


class _ScopedLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, scope: _ImportScope) -> None:
        super().__init__(name, path)
        self.scope = scope

    def exec_module(self, module: ModuleType) -> None:
        self.scope.run_source(module, read_bytes(Path(self.path)))


def _location(module: Any) -> str:
    """A module's file or folder, if it has one. getattr would make a lazy module load."""
    attributes = getattr(module, "__dict__", {})
    if isinstance(attributes.get("__file__"), str):
        return str(attributes["__file__"])
    return str(next(iter(attributes.get("__path__") or ()), ""))


def _track_file(module: Any) -> None:
    """A batch converts again when one of these files has changed."""
    with contextlib.suppress(OSError, TypeError, AttributeError):
        note_file(Path(module.__file__), Path(module.__file__).read_bytes())
