"""The built-in layers."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NewType

from ._abi import StrPath, abi, decode, encode, output, written_line
from ._handle import Handle, interruptibly, make
from .config import Config
from .engine import Engine
from .generator import Generator
from .graph import Graph
from .tensor import DType
from .work import Work
from .world import World

Value = NewType("Value", int)
"""What an operation gives, for later ones of the same residual connection to read."""


def describe_kernels() -> str:
    """One line that names the instructions that the built-in layers use on this CPU."""
    return written_line(abi.model_describe_kernels)


class Model(Handle):
    """Operations in order, ending with a loss. Those of the same name share their parameters."""

    def __init__(self) -> None:
        self._held = make(abi.model_free, abi.model_new)

    @classmethod
    def open(cls, folder: StrPath, config: str | None = None) -> Model:
        """A Hugging Face folder of the type gpt2, llama, mistral, qwen2 or qwen3.

        Without weights, they start from headrace.seed. `config` is text to take the place of the
        folder's config.json.
        """
        if config is None:
            return cls._of(make(abi.model_free, abi.model_open, encode(folder)))
        return cls._of(
            make(abi.model_free, abi.model_open_with_config, encode(folder), encode(config))
        )

    @classmethod
    def open_shared(cls, world: World, folder: StrPath | None, config: str | None = None) -> Model:
        """All ranks open a folder that only rank 0 need have. Each fetches its own layers' weights."""
        arguments = world._pointer, encode(folder), encode(config)
        return cls._of(world._wait(lambda: make(abi.model_free, abi.model_open_shared, *arguments)))

    # Composing.

    def add_embedding(self, name: str, vocabulary: int, width: int) -> None:
        abi.model_add_embedding(self._pointer, encode(name), vocabulary, width)

    def add_positions(self, name: str, positions: int, width: int) -> None:
        abi.model_add_positions(self._pointer, encode(name), positions, width)

    def add_linear(self, name: str, inputs: int, outputs: int) -> None:
        """x W + b, where W is [inputs, outputs]."""
        abi.model_add_linear(self._pointer, encode(name), inputs, outputs)

    def add_projection(self, name: str, inputs: int, outputs: int, *, bias: bool = False) -> None:
        """x Wᵀ + b, where W is [outputs, inputs], as in PyTorch."""
        abi.model_add_projection(self._pointer, encode(name), inputs, outputs, bias)

    def add_head(self, name: str, vocabulary: int, width: int) -> None:
        """Give it the embedding's name to tie the two."""
        abi.model_add_head(self._pointer, encode(name), vocabulary, width)

    def add_layer_norm(self, name: str, width: int, epsilon: float = 1e-5) -> None:
        abi.model_add_layer_norm(self._pointer, encode(name), width, epsilon)

    def add_rms_norm(self, name: str, width: int, epsilon: float = 1e-6) -> None:
        """If `width` is a part of what it reads, such as a head, each part is normalized alone."""
        abi.model_add_rms_norm(self._pointer, encode(name), width, epsilon)

    def add_rotary(self, head_width: int, theta: float = 10_000) -> None:
        """Rotary positions for queries or keys, as in `transformers`."""
        abi.model_add_rotary(self._pointer, head_width, theta)

    def add_scaled_rotary(self, frequencies: Sequence[float], scale: float = 1) -> None:
        """The same with any frequencies, one for each pair of a head's columns, and a factor."""
        values = (ctypes.c_double * len(frequencies))(*frequencies)
        abi.model_add_scaled_rotary(self._pointer, values, len(values), scale)

    def add_gelu(self) -> None:
        abi.model_add_gelu(self._pointer)

    def add_attention(self, heads: int, scale: float = 0, dropout: float = 0) -> None:
        """Causal, from queries, keys and values side by side. A scale of 0 is the usual one."""
        abi.model_add_attention(self._pointer, heads, scale, dropout)

    def add_dropout(self, probability: float) -> None:
        abi.model_add_dropout(self._pointer, probability)

    @contextlib.contextmanager
    def residual(self, name: str) -> Iterator[None]:
        """x + f(x), where f is the operations that the block adds."""
        abi.model_begin_residual(self._pointer, encode(name))
        yield
        abi.model_end_residual(self._pointer)

    @property
    def current_value(self) -> Value:
        """What the next operation would read. It holds until the residual connection ends."""
        return Value(abi.model_current_value(self._pointer))

    def branch_from(self, value: Value) -> None:
        """Makes the next operation read `value`. Every branch must be read in the end."""
        abi.model_branch_from(self._pointer, value)

    def add_sum(self, other: Value) -> None:
        """The current value plus another."""
        abi.model_add_sum(self._pointer, other)

    def add_swiglu(self, gate: Value, up: Value) -> None:
        """silu(gate) * up."""
        abi.model_add_swiglu(self._pointer, gate, up)

    def add_grouped_attention(
        self,
        queries: Value,
        keys: Value,
        values: Value,
        head_width: int,
        *,
        window: int = 0,
        scale: float = 0,
        dropout: float = 0,
    ) -> None:
        """Causal, and the keys and values may have fewer heads than the queries.

        With a `window`, a token sees only that many, up to itself. A scale of 0 is the usual one.
        """
        abi.model_add_grouped_attention(
            self._pointer, queries, keys, values, head_width, window, scale, dropout
        )

    def add_cross_entropy(self) -> None:
        abi.model_add_cross_entropy(self._pointer)

    def add_mean_squared_error(self) -> None:
        abi.model_add_mean_squared_error(self._pointer)

    def set_initial_deviation(self, deviation: float) -> None:
        """For the weights that are added from now on."""
        abi.model_set_initial_deviation(self._pointer, deviation)

    def set_weights(self, path: StrPath) -> None:
        """Makes a finished model start from a safetensors file."""
        abi.model_set_weights(self._pointer, encode(path))

    # Freezing and LoRA: for a finished model whose weights are set, before its graph is made.

    def freeze(self) -> None:
        """Makes all parameters base weights, for evaluating or generating."""
        abi.model_freeze(self._pointer)

    def add_lora(
        self, rank: int, *, alpha: float = 0, dropout: float = 0, targets: Iterable[str] = ()
    ) -> None:
        """Freezes the model, and adds a new adapter to each linear or projection but the head.

        `targets` chooses among them, by names or their ends. An `alpha` of 0 is twice the rank.
        """
        names = targets if isinstance(targets, str) else ",".join(targets)
        abi.model_add_lora(self._pointer, rank, alpha, dropout, encode(names))

    def load_adapter(self, folder: StrPath) -> None:
        """Freezes the model, and adds the LoRA adapter in a folder of PEFT's."""
        abi.model_load_adapter(self._pointer, encode(folder))

    def load_shared_adapter(self, world: World, folder: StrPath | None) -> None:
        """All ranks do the same, with a folder that only rank 0 need have."""
        arguments = self._pointer, world._pointer, encode(folder)
        world._wait(lambda: abi.model_load_shared_adapter(*arguments))

    def quantize(self, format: Literal["int8", "nf4"]) -> None:
        """Freezes the model, and holds its projections in fewer bits. An adapter stays F32."""
        abi.model_quantize(self._pointer, encode(format))

    # Facts.

    @property
    def vocabulary(self) -> int:
        return abi.model_vocabulary(self._pointer)

    @property
    def positions(self) -> int:
        return abi.model_positions(self._pointer)

    @property
    def parameter_elements(self) -> int:
        """Tied weights count once."""
        return abi.model_parameter_elements(self._pointer)

    @property
    def trainable_elements(self) -> int:
        """Those of the parameters that are no base weights."""
        return abi.model_trainable_elements(self._pointer)

    @property
    def has_weights(self) -> bool:
        return bool(abi.model_has_weights(self._pointer))

    @property
    def architecture(self) -> str | None:
        """If it was opened, a JSON object of the keys of config.json that decide what it computes.

        Two configs that mean the same give the same text.
        """
        text = abi.model_architecture(self._pointer)
        return None if text is None else decode(text)

    def fingerprint(self) -> int:
        """Reads and hashes the weights' values, alike in every version. 0 without files."""
        arguments = (self._pointer,)
        return interruptibly(lambda: output(abi.model_fingerprint, arguments, ctypes.c_uint64))

    @property
    def notices(self) -> list[str]:
        """Once attached: what the config asks that the layers do not do."""
        count = abi.model_notice_count(self._pointer)
        return [decode(abi.model_notice(self._pointer, index)) for index in range(count)]

    # Running.

    def graph(self) -> Graph:
        return Graph._of(make(abi.graph_free, abi.model_graph, self._pointer))

    def estimate_memory(self, config: Config, graph: Graph, rows: int, positions: int = 1) -> None:
        """Puts in `graph` the layers' memory for a job's largest micro-batch, for a plan that fits."""
        abi.model_estimate_memory(self._pointer, config._pointer, rows, positions, graph._pointer)

    def set_speed(self, flops: float) -> None:
        """Makes `measure` take products to run at this rate. With 0 it times the layers."""
        abi.model_set_speed(self._pointer, flops)

    def set_labelled_share(self, share: float) -> None:
        """Tells `measure` what share of the tokens have a label, which is 1 at first."""
        abi.model_set_labelled_share(self._pointer, share)

    def measure(self, config: Config, graph: Graph, rows: int, positions: int = 1) -> None:
        """Times the layers on micro-batches of this size, and puts their costs in `graph`."""
        abi.model_measure(self._pointer, config._pointer, rows, positions, graph._pointer)

    def attach(self, engine: Engine, config: Config) -> None:
        """Reads or initialises the parameters of this rank's layers, once."""
        abi.model_attach(self._pointer, engine._pointer, config._pointer)

    def defer_weights(self) -> None:
        """For a job that may resume: `attach` is to fill only the weights that no checkpoint has."""
        abi.model_defer_weights(self._pointer)

    def load_weights(self, engine: Engine, config: Config) -> None:
        """Fills the rest, if no checkpoint has been loaded after all."""
        engine._wait(
            lambda: abi.model_load_weights(self._pointer, engine._pointer, config._pointer)
        )

    def compute(self, work: Work) -> None:
        """What to pass to `Engine.train` and `Engine.evaluate`."""
        abi.model_compute(self._pointer, work._pointer)

    def generate(
        self,
        engine: Engine,
        prompt: Sequence[int],
        max_new_tokens: int,
        *,
        temperature: float = 0,
        top_p: float = 1,
        seed: int = 0,
        end_tokens: Sequence[int] | None = None,
    ) -> Generator:
        """An iterator over the tokens that follow `prompt`. All ranks must take the same ones.

        A temperature of 0 takes the likeliest. It stops after any of `end_tokens`, which by
        default are the eos_token_id of the model's folder.
        """
        sampling = temperature, top_p, seed
        return Generator(self, engine, prompt, max_new_tokens, sampling, end_tokens)

    def set_save_format(self, dtype: DType | None = None, shard_bytes: int = 0) -> None:
        """By default `save` keeps the dtypes of the model's files, and cuts shards at 5 GB."""
        abi.model_set_save_format(self._pointer, dtype or 0, shard_bytes)

    def save(self, engine: Engine, folder: StrPath) -> None:
        """All ranks call it, and rank 0 writes a folder that `transformers` loads.

        An adapter is merged into the weights. Weights that are not finite are refused.
        """
        engine._wait(lambda: abi.model_save(self._pointer, engine._pointer, encode(folder)))

    def save_adapter(self, engine: Engine, folder: StrPath, base: StrPath | None = None) -> None:
        """As `save`, but writes only the adapter, as a folder that PEFT loads.

        Its config names `base` as the base model, by default the folder that was opened.
        """
        paths = encode(folder), encode(base)
        engine._wait(lambda: abi.model_save_adapter(self._pointer, engine._pointer, *paths))
