import contextlib

import pytest

from tests.unity.simulated.scripted import editor


@pytest.fixture
def connect():
    """`connect(make, game)` is that environment on a simulated game, which stands where the Editor would."""
    with contextlib.ExitStack() as stack:

        def connect(make, game, **options):
            port = stack.enter_context(editor(game, package_version=getattr(game, "version", "4.0.0")))
            env = make(editor=True, port=port, **options)
            stack.callback(env.close)
            return env

        yield connect
