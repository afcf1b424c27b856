"""Where the tests' files are."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "tests" / "cases"
# Unity's own models and other people's checkpoints may not be redistributed, so they live beside the checkout.
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="third-party test files are not beside this checkout")
