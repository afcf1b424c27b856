"""Whose a file is: Python's, an installed package's, ours or the user's."""

import os
from pathlib import Path

_OUR_FOLDER = Path(__file__).parents[1]
_STANDARD_LIBRARY = Path(os.__file__).parent
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    return _is_in_package_folder(path) or is_standard_library(path)


def is_standard_library(path: str) -> bool:
    """Whether a file is Python's own. Packages may be installed inside its folder."""
    return Path(path).is_relative_to(_STANDARD_LIBRARY) and not _is_in_package_folder(path)


def is_ours(path: str) -> bool:
    """Whether a file is part of this package."""
    return Path(path).is_relative_to(_OUR_FOLDER)


def _is_in_package_folder(path: str) -> bool:
    return any(part.lower() in _PACKAGE_FOLDERS for part in Path(path).parts)
