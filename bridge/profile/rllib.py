"""The keys under `source` for RLlib."""

from typing import Any

from pydantic import Field

from bridge.profile.section import FileOrNone, Section


class RllibKeys(Section):
    normalize_actions: bool | None = Field(
        None, description="RLlib: actions are rescaled from -1..1 to their bounds. Default: what the checkpoint says."
    )
    clip_actions: bool | None = Field(
        None, description="RLlib: actions are clipped to their bounds. Default: what the checkpoint says."
    )
    observation_filter: FileOrNone | None = Field(
        None, description="RLlib: for an RLModule saved alone, its MeanStdFilter's state.pkl, or `none`."
    )
    agent_id: str | None = Field(
        None, description="RLlib: the agent id whose spaces and filter to take, where several could be the policy's."
    )
    sac_tanh: bool | None = Field(
        None, description="RLlib: put new-stack SAC's greedy action through tanh, as its samples are. Default: false."
    )
    atari_ram: bool | None = Field(
        None, description="RLlib: a 128-wide observation becomes (x - 128) / 128. Default: what the old stack did."
    )
    network_config: dict[str, Any] = Field(
        {}, description="RLlib: entries of the model config that the checkpoint lacks, such as `fcnet_activation`."
    )
