"""The table of frameworks: one row holds all that is known of each, short of reading its checkpoints.

It lies here because a profile's `source` is made from it. The code for a row is `bridge.sources.NAME`.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import Field, create_model
from pydantic.fields import FieldInfo

from bridge.profile.network import ActivationKeys, CodeKeys, ConfigKeys, NetworkKeys
from bridge.profile.onnx import OnnxKeys
from bridge.profile.rllib import RllibKeys
from bridge.profile.sample_factory import SampleFactoryKeys
from bridge.profile.sb3 import Sb3Keys
from bridge.profile.section import Section
from bridge.profile.torch import TorchKeys
from bridge.profile.torchrl import TorchRLKeys


@dataclass(frozen=True)
class Signs:
    """How to tell a framework's torch files without importing torch.

    A file is the framework's if every regular expression in `words` occurs in its pickle, which holds the names of its
    keys and weights. A folder is if one of the globs in `files` finds such a file in it.
    """

    words: tuple[bytes, ...]
    files: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Framework:
    """One row of the table.

    - `aliases`: other spellings of `name` in `source.framework`.
    - `keys`: the keys under `source` that it reads, beside the common ones. `code_keys` are those that run user code.
    - `checkpoints`, `live_objects`: what messages call the things that it converts. Empty where another row says it.
    - `packages`: a live object is the framework's if one of its classes is from one of these.
    - `converts_bare`: whether a checkpoint can convert with no profile, so that a batch takes it from a folder.
    - `signs`: how its checkpoints are detected. A source without any tells them in its own `find.recognize`.
    - `wrapper_keys`: wrappers that its source handles itself, each with the keys that tell it not to.
    - `inside`: another row's source, which loads this framework too. Its own `find` is in a subpackage there.
    """

    name: str
    aliases: tuple[str, ...] = ()
    keys: tuple[type[Section], ...] = ()
    code_keys: tuple[str, ...] = ()
    checkpoints: str = ""
    live_objects: str = ""
    packages: tuple[str, ...] = ()
    converts_bare: bool = True
    signs: Signs | None = None
    inside: str | None = None
    wrapper_keys: Mapping[str, Mapping[str, object]] = field(default_factory=dict, hash=False)


# In the order of detection: the last takes any torch file or module.
FRAMEWORKS = (
    Framework(
        name="rllib",
        aliases=("ray", "ray_rllib"),
        keys=(RllibKeys, CodeKeys),
        code_keys=("factory",),
        checkpoints="an RLlib checkpoint, trial or experiment",
        live_objects="an RLModule",
        packages=("ray",),
    ),
    Framework(
        name="sb3",
        aliases=("stable_baselines3", "stable_baselines_3", "stablebaselines3", "sb3_contrib"),
        keys=(Sb3Keys, CodeKeys),
        code_keys=("factory", "activation_fn"),
        checkpoints="an SB3 zip",
        live_objects="an SB3 model",
        packages=("stable_baselines3", "sb3_contrib"),
        wrapper_keys={
            "VecNormalize": {"vecnormalize": "none"},
            "VecFrameStack": {"frame_stack": 1},
            "VecTransposeImage": {},
        },
    ),
    Framework(
        name="sample_factory",
        aliases=("sf", "samplefactory"),
        keys=(ConfigKeys, SampleFactoryKeys),
        checkpoints="a Sample Factory experiment",
    ),
    Framework(name="onnx", keys=(OnnxKeys, NetworkKeys), checkpoints="an ONNX file"),
    Framework(
        name="mlagents",
        aliases=("ml_agents", "mlagents_learn"),
        checkpoints="a run of mlagents-learn",
        signs=Signs(
            (rb"Policy", rb"version_number", rb"network_body\."),
            ("checkpoint.pt", "*-[0-9]*.pt", "*/checkpoint.pt", "*/*-[0-9]*.pt"),
        ),
    ),
    Framework(
        name="rl_games",
        aliases=("rlgames",),
        keys=(ConfigKeys,),
        checkpoints="an rl_games run",
        # PPO is told by the name of its network, and SAC by three of its keys.
        signs=Signs(
            (rb"a2c_network\.|Q1\.0\.weight", rb"a2c_network\.|log_alpha_optimizer", rb"a2c_network\.|frame"),
            ("nn/*.pth",),
        ),
    ),
    Framework(
        name="rsl_rl",
        aliases=("rslrl", "rsl_rl_lib"),
        keys=(ConfigKeys, ActivationKeys),
        checkpoints="an rsl_rl run",
        signs=Signs(
            (rb"(model|actor|student)_state_dict", rb"(actor|student|mlp)\.0\.weight", rb"iter", rb"infos"),
            ("model_*.pt",),
        ),
    ),
    Framework(
        name="skrl",
        keys=(ConfigKeys,),
        checkpoints="an skrl run",
        signs=Signs(
            (rb"_container\.\d+\.weight|(observation|state)_preprocessor|log_std_parameter",),
            ("checkpoints/*agent*.pt", "checkpoints/*policy*.pt", "checkpoints/*q_network*.pt"),
        ),
    ),
    Framework(
        name="torchrl",
        aliases=("torch_rl",),
        keys=(CodeKeys, TorchRLKeys, TorchKeys, NetworkKeys),
        code_keys=("factory", "program"),
        live_objects="a TorchRL policy",
        packages=("torchrl", "tensordict"),
        converts_bare=False,
        inside="torch",
    ),
    Framework(
        name="torch",
        aliases=("pytorch",),
        keys=(CodeKeys, TorchKeys, NetworkKeys, TorchRLKeys),
        code_keys=("factory", "program"),
        checkpoints="a torch file",
        live_objects="a torch module",
        packages=("torch",),
        converts_bare=False,
    ),
)


def join_keys(frameworks: tuple[Framework, ...]) -> type[Section]:
    """Make one section of the keys of all frameworks, since a profile is read before its framework is known.

    Several may use one name, each with its own description, if they agree on its type and its default.
    """
    sections: list[type[Section]] = []
    for framework in frameworks:
        sections += [section for section in framework.keys if section not in sections]
    keys_by_name: defaultdict[str, list[FieldInfo]] = defaultdict(list)
    for section in sections:
        for name, key in section.model_fields.items():
            keys_by_name[name].append(key)

    shared: dict[str, Any] = {}
    for name, keys in keys_by_name.items():
        first = keys[0]
        if any((key.annotation, key.default) != (first.annotation, first.default) for key in keys):
            raise TypeError(f"The key {name} differs in type or default from another framework's.")
        descriptions = dict.fromkeys(str(key.description) for key in keys)
        if len(descriptions) > 1:
            shared[name] = (first.rebuild_annotation(), Field(first.default, description=" ".join(descriptions)))
    return create_model("FrameworkKeys", __base__=tuple(reversed(sections)), **shared)


if TYPE_CHECKING:
    # mypy cannot follow `join_keys`, so it is told of the sections whose keys are read as attributes.
    class FrameworkKeys(
        OnnxKeys,
        TorchRLKeys,
        TorchKeys,
        NetworkKeys,
        CodeKeys,
        ConfigKeys,
        SampleFactoryKeys,
        Sb3Keys,
        RllibKeys,
        ActivationKeys,
    ): ...

else:
    FrameworkKeys = join_keys(FRAMEWORKS)
