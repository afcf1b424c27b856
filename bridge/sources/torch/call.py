"""A plain module: its arguments from `source.inputs`, and its results by `source.outputs`."""

import contextlib
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from bridge.arrays import Array
from bridge.errors import InputError, MissingKeyError, UnsupportedError
from bridge.findings import Finding
from bridge.messages import listing
from bridge.policy import Input
from bridge.profile import Profile
from bridge.sources.described import Output, meanings
from bridge.sources.torch.actor import Actor
from bridge.sources.torch.distributions import Reader
from bridge.sources.torch.draws import Draws
from bridge.sources.torch.observations import found_input, given_inputs, sensor_keys
from bridge.sources.user_code import call_user_code
from bridge.sources.user_code.purity import any_batch, examples, watch

_WORDS = ("observation", "state", "mask", "zeros", "ones")


class ModuleActor(Actor):
    def __init__(self, module: nn.Module, profile: Profile, label: str) -> None:
        super().__init__(module, profile, label)
        source = profile.source
        self.reader = Reader(label, profile.deterministic)
        if any(shape.count("batch") != 1 for shape in source.state):
            raise _bad("Each shape in source.state needs the word `batch` once, as in [1, batch, 128].")
        self.axes = [shape.index("batch") for shape in source.state]
        self.state_shapes = [tuple(size for size in shape if size != "batch") for shape in source.state]
        self.arguments = self._default_arguments() if source.inputs is None else source.inputs
        self.words = [leaf for _, leaf in _leaves(self.arguments) if isinstance(leaf, str)]
        self.reads_mask = "mask" in self.words and "mask" not in sensor_keys(profile)
        self.drawn: list[str] = []
        self.inputs = self._inputs()

        def run(agents: int) -> dict[str, Any]:
            return self._call(examples(self.inputs, agents), self._native(self.zero_states(agents)))

        def watched(tensors: list[Tensor]) -> list[Tensor]:
            self._call(tensors[: len(self.inputs)], self._native(tensors[len(self.inputs) :]))
            return []  # Noise is no fault in a result that is ignored, and that is not known yet.

        with any_batch(lambda agents: [x for x in run(agents).values() if isinstance(x, Tensor)], label):
            watch(watched, [*examples(self.inputs, 2), *self.zero_states(2)], label, module, source.submodule or "")
            few, more = run(2), run(3)
        self._read_results(few, more, run)

    def forward(
        self, observations: Sequence[Tensor], states: Sequence[Tensor], mask: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        results = self._call(observations, self._native(states), mask)
        values: list[Tensor] = []
        for name, meaning in self.acting.items():
            values += self.reader.values(results[name]).values() if meaning == "distribution" else [results[name]]
        return values, [results[name].permute(_first(axis, results[name])) for name, axis in self.kept]

    def play(self, episode: Sequence[Tensor]) -> list[Array]:
        steps, states = [], self._native(self.zero_states(1))
        for step in range(len(episode[0])):
            results = self._call([values[step : step + 1] for values in episode], states)
            states = [results[name] for name, _ in self.kept]
            parts = [
                self.reader.greedy(results[n]) if m == "distribution" else [results[n]] for n, m in self.acting.items()
            ]
            steps.append([value.flatten() for value in itertools.chain(*parts)])
        return [torch.stack(column).double().numpy() for column in zip(*steps, strict=True)]

    def _method(self) -> Any:
        name = self.profile.source.method
        if name and callable(method := getattr(self.module, name, None)):
            return method
        if not name and getattr(getattr(self.module, "forward", None), "__func__", True) is not nn.Module.forward:
            return self.module
        own = [kind for kind in type(self.module).__mro__ if not kind.__module__.startswith("torch.")]
        methods = [n for kind in own for n, value in vars(kind).items() if n[0] != "_" and inspect.isfunction(value)]
        parts = [name for name, _ in self.module.named_children()]
        found = f"Its methods: {listing(methods, 12)}. Its parts: {listing(parts, 12)}."
        if name:
            raise _bad(f"source.method is {name}, which {self.label} lacks. {found}")
        likely = next((part for part in parts if "actor" in part or "pi" in part or "policy" in part), "NAME")
        keys = {"source.submodule": f"{self.profile.source.submodule or ''}.{likely}".strip(".")}
        acts = [method for method in methods if "act" in method]
        if acts and isinstance(getattr(self.module, likely, None), nn.Linear):  # A lone layer is a head on a trunk.
            keys = {"source.method": acts[0]}
        raise MissingKeyError(
            f"{self.label} has no forward method. {found} Name the part, or with source.method the method, that goes "
            "from an observation to an action or its distribution.",
            keys,
        )

    def _default_arguments(self) -> tuple[Any, ...]:
        """The observations and then any state, if that fills what the method needs."""
        method, keys = self._method(), sensor_keys(self.profile)
        try:
            known = inspect.signature(self.module.forward if method is self.module else method).parameters.values()
            needed = [one.name for one in known if one.default is one.empty and one.kind is one.POSITIONAL_OR_KEYWORD]
        except (TypeError, ValueError):  # TorchScript has no signatures.
            needed = []
        state = ("state",) if self.state_shapes else ()
        if (
            keys
            and needed[: len(keys)]
            and set(needed[: len(keys)]) == set(keys)
            and len(needed) <= len(keys) + len(state)
        ):
            return (*needed[: len(keys)], *state)
        if len(needed) <= 1 + len(state):
            return (_nested(keys) if len(keys) > 1 else "observation", *state)
        words = ["observation", *(_likely_word(name) for name in needed[1:])]
        lines = {"source.inputs": f"[{', '.join(words)}]  # each one of {', '.join(_WORDS)}, a key or a constant"}
        lines |= (
            {"source.state": "[[1, batch, 128]]  # one shape for each tensor"} if "state" in words and not state else {}
        )
        raise MissingKeyError(f"{self.label} takes {', '.join(needed)}, and does not record what they are.", lines)

    def _inputs(self) -> tuple[Input, ...]:
        keys, count = sensor_keys(self.profile), self.words.count("observation")
        if unknown := [word for word in self.words if word not in (*_WORDS, *keys)]:
            raise _bad(
                f"source.inputs has {unknown[0]}, which is no observation's key and none of {', '.join(_WORDS)}."
            )
        if self.words.count("state") not in ({1, len(self.axes)} if self.axes else {0}):
            raise _bad("source.inputs needs `state` once for each shape in source.state, or once for a tuple of all.")
        if self.profile.observations is not None:
            inputs = given_inputs(self.profile, count)
        elif count == 1:
            self.inputs, states = (Input((1,)),), self._native(self.zero_states(2))
            inputs = (found_input(self.module, lambda x: self._call([x], states), self.label),)
            for part in self.module.modules():
                part.training = False  # The trials may have switched it, and that must show when it is watched.
        else:
            example = ", ".join(["{shape: [8]}"] * max(count, 1))
            raise MissingKeyError(f"{self.label} does not record its observations.", {"observations": f"[{example}]"})
        if sum(one.key not in self.words for one in inputs) != count:
            raise _bad(f"source.inputs must take each of the observations {', '.join(map(str, inputs))} once.")
        return inputs

    def _native(self, states: Sequence[Tensor]) -> list[Tensor]:
        """The agents' axis where the module has it."""
        return [
            state.permute(*range(1, axis + 1), 0, *range(axis + 1, state.ndim)).to(self.dtype).contiguous()
            for state, axis in zip(states, self.axes, strict=True)
        ]

    def _call(self, observations: Sequence[Tensor], states: list[Tensor], mask: Tensor | None = None) -> dict[str, Any]:
        """The results by name, from states in the module's own layout."""
        agents = len(observations[0])
        # Copies, since the module may change its arguments in place.
        given = {one.key: self.typed(one, x) for one, x in zip(self.inputs, observations, strict=True)}
        queues = {
            "observation": iter([x for key, x in given.items() if key not in self.words]),
            "state": iter(states if self.words.count("state") == len(states) else [tuple(states)]),
        }

        def argument(word: Any) -> Any:
            if isinstance(word, Mapping):
                return {key: argument(inner) for key, inner in word.items()}
            if isinstance(word, list | tuple):
                return tuple(map(argument, word))
            if not isinstance(word, str):
                return word
            if word in given or word in queues:
                return given[word] if word in given else next(queues[word])
            if word == "mask":
                return self.open_mask(agents) if mask is None else mask
            return torch.full((agents,), float(word == "ones"), dtype=self.dtype)

        arguments, method, draws = argument(self.arguments), self._method(), Draws()
        with draws if self.drawn else contextlib.nullcontext():
            results = (
                call_user_code(method, **arguments)
                if isinstance(arguments, dict)
                else call_user_code(method, *arguments)
            )
        return {name: draws.behind(x) if name in self.drawn else x for name, x in _leaves(results)}

    def _read_results(self, few: dict[str, Any], more: dict[str, Any], run: Callable[[int], dict[str, Any]]) -> None:
        """`few` and `more` are the results for two agents and for three."""
        shapes = [_shape(few[name], more.get(name)) for name in few]
        only_distributions = self.profile.source.outputs is None and all(
            isinstance(x, Distribution) for x in few.values()
        )
        words = (
            ["distribution"] * len(few) if only_distributions else meanings(list(few), shapes, self.profile, self.label)
        )
        told = dict(zip(few, words, strict=True))
        self.drawn = [name for name, word in told.items() if word == "distribution"]
        if self.drawn:
            few, more = run(2), run(3)
        self.acting = {name: word for name, word in told.items() if word not in ("state", "ignore")}
        self.outputs = [output for name in self.acting for output in self._outputs(name, few[name], more.get(name))]
        returned = [name for name, word in told.items() if word == "state"]
        found = [list(getattr(few[name], "shape", ())) for name in returned]
        if found != [list(state.shape) for state in self._native(self.zero_states(2))]:
            raise _bad(
                f"For 2 agents {self.label} returns the state {found}, by source.outputs, but source.state is "
                f"{[list(shape) for shape in self.profile.source.state]}. They must agree, and be in the same order."
            )
        self.kept = list(zip(returned, self.axes, strict=True))

    def _outputs(self, name: str, few: Any, more: Any) -> list[Output]:
        meaning, what = self.acting[name], f"The output {name} of {self.label}".replace("  ", " ")
        if not issubclass(type(few), Distribution if meaning == "distribution" else Tensor):
            fix = "Call it `distribution`." if issubclass(type(few), Distribution) else "Correct source.outputs."
            if name in self.drawn:
                fix = "Only a distribution, or what its sample() gave with no change, can. Correct source.outputs."
            raise _bad(f"{what} is a {type(few).__name__}, and cannot be `{meaning}`. {fix}")
        first = [next(iter(self.reader.values(x).values())) if meaning == "distribution" else x for x in (few, more)]
        if meaning in ("log_std", "std") and first[0].shape == first[1].shape:
            return [Output(meaning, first[0].numel())]
        if [next((size for size in x.shape if size != 1), 1) for x in first] != [2, 3] or (
            first[0].numel() * 3 != first[1].numel() * 2
        ):
            raise UnsupportedError(
                f"{what} is {list(first[0].shape)} for 2 agents and {list(first[1].shape)} for 3. Unity sends a batch "
                "of agents on axis 0. Export a part that keeps that axis.",
                code="forward-mixes-agents",
            )
        if meaning == "distribution":
            return self.reader.outputs(few)
        if meaning != "indices" and not few.is_floating_point():
            raise _bad(f"{what} holds whole numbers, and cannot be `{meaning}`. Call it `indices`.")
        width = few.numel() // 2
        if meaning == "probs" and (few.min() < 0 or few.max() > 1):
            raise _bad(f"{what} has values outside 0..1, and cannot be `probs`. Call it `logits`.")
        if meaning == "logits" and not self.profile.deterministic and _are_probabilities(more.reshape(3, -1)):
            message = (
                f"{what} is read as `logits`, but looks like the result of a softmax, and a second one flattens the "
                "odds. Call it `probs`, unless training too took these values as logits."
            )
            self.findings.append(Finding("logits-doubted", "warning", message))
        table = meaning in ("logits", "probs", "q_values") and few.ndim > 2 and few.shape[-1] not in (1, width)
        return [Output(meaning, width, branches=(few.shape[-1],) * (width // few.shape[-1]) if table else ())]


def _are_probabilities(rows: Tensor) -> bool:
    """Each branch of a row adds up to one."""
    sums = rows.sum(1)
    return bool(rows.min() >= 0 and rows.max() <= 1 and (sums - sums[0].round().clamp_min(1)).abs().max() < 1e-4)


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
        value = vars(value) if dataclasses.is_dataclass(value) else value._asdict()
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(inner, f"{name}.{key}".strip("."))
    else:
        yield name, value


def _nested(keys: Sequence[str], above: str = "") -> dict[str, Any]:
    """A dict of observations, with a level for each dot in a key."""
    names = dict.fromkeys(key.removeprefix(above).partition(".")[0] for key in keys if key.startswith(above))
    return {name: above + name if above + name in keys else _nested(keys, f"{above}{name}.") for name in names}


def _first(axis: int, value: Tensor) -> list[int]:
    return [axis, *(other for other in range(value.ndim) if other != axis)]


def _shape(few: Any, more: Any) -> list[int]:
    """Without the agents' axis."""
    few, more = (
        x.batch_shape + x.event_shape if isinstance(x, Distribution) else getattr(x, "shape", ()) for x in (few, more)
    )
    return [size for size, other in zip(few, more, strict=False) if size == other]


def _likely_word(name: str) -> str:
    """Only for the example in a message."""
    hints = {"mask": ("mask",), "zeros": ("done",), "true": ("determ",), "state": ("state", "hid", "hx", "mem")}
    return next((word for word, parts in hints.items() if any(part in name for part in parts)), "observation")


def _bad(message: str) -> InputError:
    return InputError(message, code="bad-profile")
