import contextlib
import os
import tempfile
from pathlib import Path
from unittest import SkipTest, mock

import pytest

# Ray must never start: it would contact cloud metadata addresses.
os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ.update(ORT_DISABLE_TELEMETRY="1", DOTNET_CLI_TELEMETRY_OPTOUT="1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Some builds of readline set this behind the back of os.environ, and it would wrap the output that tests search.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")


@pytest.fixture(scope="session", autouse=True)
def skip_links_where_there_are_none():
    """Windows makes symbolic links only in Developer Mode, and Wine not at all. A test that makes one then skips."""
    possible = False
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(OSError):
        Path(folder, "link").symlink_to("target")
        possible = Path(folder, "link").is_symlink()
    with pytest.MonkeyPatch.context() as patch:
        if not possible:
            # pytest links its own temporary folders too, and there passes over this error, but not over its own skip.
            patch.setattr(Path, "symlink_to", mock.Mock(side_effect=SkipTest("this system makes no symbolic links")))
        yield
