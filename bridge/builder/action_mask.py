"""Unity's own action mask in the place of a sensor, for a policy that reads the mask as an observation."""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor

from bridge.builder.observations import ObservationAdapter
from bridge.errors import InputError
from bridge.policy import Input
from bridge.profile import Observation


class UnityMaskAdapter(ObservationAdapter):
    """Binds the sensors to all inputs but the action mask, which is at `mask_index` among them.

    `forward` allows every action there. The contract module then puts Unity's mask in that place.
    """

    def __init__(self, inputs: Sequence[Input], sensors: Sequence[Observation] | None, mask_index: int) -> None:
        super().__init__([*inputs[:mask_index], *inputs[mask_index + 1 :]], sensors)
        self.mask_index = mask_index
        self.mask_size = inputs[mask_index].size
        self.facts.append(
            f"{inputs[mask_index].key} comes from Unity's own action mask: set it in WriteDiscreteActionMask"
        )

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        inputs = super().forward(observations)
        inputs.insert(self.mask_index, torch.ones(len(inputs[0]), self.mask_size))
        return inputs


def observation_adapter(inputs: Sequence[Input], sensors: Sequence[Observation] | None) -> ObservationAdapter:
    """Bind the sensors to the inputs. An action mask among those is Unity's own unless a sensor is there for it."""
    mask_index = next((index for index, one in enumerate(inputs) if one.action_mask), None)
    if mask_index is None:
        return ObservationAdapter(inputs, sensors)
    mask = inputs[mask_index]
    if sensors is None:
        has_sensor = mask.action_mask == "sensor"
    else:
        has_sensor = any(sensor.key == mask.key and not sensor.ignore for sensor in sensors)
        if not has_sensor:
            # A sensor without that key may be the mask all the same, if the sensors fit the inputs with it.
            with contextlib.suppress(InputError):
                return ObservationAdapter(inputs, sensors)
    if has_sensor:
        return ObservationAdapter(inputs, sensors)
    return UnityMaskAdapter(inputs, sensors, mask_index)
