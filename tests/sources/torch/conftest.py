import pytest
import torch

import bridge
from tests.policies import File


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


@pytest.fixture
def save(tmp_path):
    """Saves a value, or a module's state dict, in a file whose name says nothing of its kind."""

    def run(value, **options):
        if isinstance(value, torch.nn.Module):
            value = value.state_dict()
        torch.save(value, tmp_path / "weights", **options)
        return tmp_path / "weights"

    return run
