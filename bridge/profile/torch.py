"""The keys under `source` for custom torch."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from bridge.profile.section import Names, Section, Size

Shape = tuple[Size | Literal["batch"], ...]
WEIGHTED = ("linear", "conv", "layer_norm", "batch_norm")
_OPTIONS = {"stride": ("conv",), "padding": ("conv",), "epsilon": ("layer_norm", "batch_norm")}


def _shapes(value: Any) -> Any:
    """One shape may stand without a list around it."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], int | str):
        return [value]
    return value


def _layer(value: Any) -> Any:
    """An activation's name may stand alone."""
    return {"activation": value} if isinstance(value, str) else value


def _layers(value: Any) -> Any:
    """A head of one layer may stand without a list around it."""
    return [value] if isinstance(value, dict) else value


class Layer(Section):
    """One step of `source.layers`. A layer with weights is given by their name, without `.weight`."""

    linear: str | None = Field(None, description="A linear layer. What it reads is flattened first.")
    conv: str | None = Field(None, description="A 2-D convolution.")
    layer_norm: str | None = Field(None, description="A LayerNorm.")
    batch_norm: str | None = Field(None, description="A BatchNorm, with its running statistics.")
    activation: str | None = Field(
        None, description="A torch.nn activation, such as `Tanh`, or `Softmax`. Its name alone will do."
    )
    slope: float | None = Field(None, description="The negative slope of the activation `LeakyReLU`, if not 0.01.")
    scale: float | None = Field(None, description="Multiply by this number.")
    offset: float | None = Field(None, description="Add this number, after any `scale`.")
    heads: "tuple[Layers, ...] | None" = Field(
        None,
        min_length=1,
        description="Lists of layers that read the same values. Each is an output, or they are joined for the next.",
    )
    dueling: "Dueling | None" = Field(None, description="Two lists of layers, `value` and `advantage`, as Q-values.")
    stride: Size | None = Field(None, description="The stride of `conv`; it needs one.")
    padding: int = Field(0, ge=0, le=1024, description="The zero padding of `conv`.")
    epsilon: float = Field(1e-5, gt=0, description="The epsilon of `layer_norm` or `batch_norm`.")

    @model_validator(mode="after")
    def _is_one_layer(self) -> "Layer":
        kinds = [kind for kind in (*WEIGHTED, "activation", "heads", "dueling") if getattr(self, kind) is not None]
        if self.scale is not None or self.offset is not None:
            kinds.append("scale")
        if len(kinds) != 1:
            raise ValueError(f"must have exactly one of {', '.join(WEIGHTED)}, activation, scale, heads and dueling")
        for option, owners in _OPTIONS.items():
            if option in self.model_fields_set and kinds[0] not in owners:
                raise ValueError(f"may have {option} only beside {' or '.join(owners)}")
        if self.slope is not None and str(self.activation).lower().replace("_", "") != "leakyrelu":
            raise ValueError("may have slope only beside the activation LeakyReLU")
        if self.conv is not None and self.stride is None:
            raise ValueError("needs a stride, which the weights do not record")
        return self

    @property
    def side_by_side(self) -> "tuple[Layers, ...]":
        """The lists of layers inside `heads` or `dueling`."""
        if self.dueling is not None:
            return (self.dueling.value, self.dueling.advantage)
        return self.heads or ()


_LayerOrName = Annotated[Layer, BeforeValidator(_layer, json_schema_input_type=Layer | str)]
Layers = Annotated[
    tuple[_LayerOrName, ...],
    Field(min_length=1),
    BeforeValidator(_layers, json_schema_input_type=Layer | list[Layer | str]),
]


class Dueling(Section):
    """`value + advantage - mean(advantage)`."""

    value: Layers = Field(description="The layers that give the state's one value.")
    advantage: Layers = Field(description="The layers that give an advantage for each action.")


class TorchKeys(Section):
    layers: tuple[_LayerOrName, ...] | None = Field(
        None,
        min_length=1,
        description="In place of `factory`: the layers in running order, as [{linear: fc1}, ReLU, {linear: fc2}].",
    )
    program: bool = Field(
        False, description="The checkpoint is a TorchScript or torch.export file. Opening one can run its code."
    )
    weights: str | None = Field(
        None, description="Where the weights sit in the file, such as `model.actor`. Needed only if several parts fit."
    )
    ignore_weights: Names = Field(
        (), description="Saved layers that the policy does not use, such as `critic`. Any other is an error."
    )
    submodule: str | None = Field(None, description="The part to export, such as `actor`. Default: the whole module.")
    method: str | None = Field(None, description="The method to call in place of `forward`.")
    inputs: tuple[Any, ...] | dict[str, Any] | None = Field(
        None,
        description="The method's arguments, in order or by name: `observation` or an observation's key, `state`, "
        "`mask`, `zeros`, `ones`, a constant, or a list or mapping of those.",
    )
    zero_noise: bool = Field(False, description="Export a method that adds exploration noise with that noise at zero.")
    state_attributes: Names = Field(
        (), description="The buffers or attributes in which the module keeps its own `state`, in that order."
    )
    index_inputs: bool = Field(
        False, description="Sensors with `categories` reach the network as integers, as for an Embedding, not one-hot."
    )
    state: Annotated[tuple[Shape, ...], BeforeValidator(_shapes, json_schema_input_type=Shape | list[Shape])] = Field(
        (), description="The shape of each recurrent state tensor, such as [1, batch, 128]. They start at zero."
    )
