import pytest
import torch

import bridge
from tests.policies import File


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def convert(tmp_path):
    """Keywords are keys under `source`; `profile` holds the others."""

    def run(given, profile=None, **source):
        result = bridge.convert(given, tmp_path / "m.onnx", source=source, **profile or {})
        file = File(result.output)
        file.codes = {finding.code for finding in result.findings}
        file.findings = {finding.code: finding for finding in result.findings}
        file.facts = result.facts
        return file

    return run
