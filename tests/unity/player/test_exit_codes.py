import enum
import signal

from bridge.unity.player.process import _meaning


def test_only_a_negative_exit_code_is_a_signal(monkeypatch):
    monkeypatch.setattr(signal, "Signals", enum.IntEnum("Signals", {"CTRL_C_EVENT": 0, "SIGTERM": 15}))
    assert [_meaning(code) for code in (0, 15, -15, 0xC0000005)] == ["", "", " (SIGTERM)", " (0xC0000005)"]
