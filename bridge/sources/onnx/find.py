from pathlib import Path


def recognise(path: Path) -> bool:
    return False
