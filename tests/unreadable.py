"""Folders that cannot be listed. Permissions would not do: root ignores them, and Windows has others."""

from pathlib import Path


def deny_listing(monkeypatch, *names):
    def iterdir(folder, original=Path.iterdir):
        if folder.name in names:
            raise PermissionError(13, "Permission denied")
        return original(folder)

    monkeypatch.setattr(Path, "iterdir", iterdir)
