"""One row for each framework."""

import importlib
from dataclasses import dataclass
from types import ModuleType

from bridge.checkpoints.contents import Contents as Contents
from bridge.profile.network import CodeKeys, NetworkKeys
from bridge.profile.onnx import OnnxKeys
from bridge.profile.rllib import RllibKeys
from bridge.profile.sample_factory import SampleFactoryKeys
from bridge.profile.sb3 import Sb3Keys
from bridge.profile.section import Section
from bridge.profile.torch import TorchKeys
from bridge.profile.torchrl import TorchRLKeys


@dataclass(frozen=True)
class Framework:
    """`keys` are the keys under `source` that it reads. A live object is its own if a base class is from `packages`."""

    name: str
    keys: tuple[type[Section], ...]
    packages: tuple[str, ...] = ()

    def module(self, job: str) -> ModuleType:
        return importlib.import_module(f"bridge.sources.{self.name}.{job}")


# In the order of detection: the last takes any torch file or module.
FRAMEWORKS = (
    Framework("rllib", (RllibKeys, CodeKeys), ("ray",)),
    Framework("sb3", (Sb3Keys, CodeKeys), ("stable_baselines3", "sb3_contrib")),
    Framework("sample_factory", (SampleFactoryKeys,)),
    Framework("onnx", (OnnxKeys, NetworkKeys)),
    Framework("torchrl", (CodeKeys, TorchRLKeys, TorchKeys, NetworkKeys), ("torchrl", "tensordict")),
    Framework("torch", (CodeKeys, TorchKeys, NetworkKeys, TorchRLKeys), ("torch",)),
)
