"""The description of a model, which every rank makes whole and which takes no tensor memory."""

import ctypes
import enum
from collections.abc import Iterable, Sequence

from . import _raw
from ._abi import abi, decode, encode, output
from ._handle import Handle, make
from .tensor import DType, dimensions


class ParameterFlag(enum.IntFlag):
    FROZEN = _raw.HEADRACE_PARAMETER_FROZEN
    SPARSE = _raw.HEADRACE_PARAMETER_SPARSE
    BASE = _raw.HEADRACE_PARAMETER_BASE


class Allowance(enum.IntFlag):
    """What the engine does only for a host that can take it."""

    PARAMETER_PAGING = _raw.HEADRACE_ALLOW_PARAMETER_PAGING
    UPDATE_IN_PARTS = _raw.HEADRACE_ALLOW_UPDATE_IN_PARTS
    ACTIVATION_OFFLOAD = _raw.HEADRACE_ALLOW_ACTIVATION_OFFLOAD
    RECOMPUTATION = _raw.HEADRACE_ALLOW_RECOMPUTATION
    MOVES = _raw.HEADRACE_ALLOW_MOVES


class Graph(Handle):
    """Layers in order. Each one's unnamed output is the next one's unnamed input.

    Any other tensor has a name, one producer and any later consumers. An input that no earlier
    layer produces comes from the queue.
    """

    def __init__(self) -> None:
        self._held = make(abi.graph_free, abi.graph_new)

    def add_layer(
        self,
        name: str,
        cost: float = 1,
        *,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        split_backward: bool = False,
    ) -> int:
        """Appends a layer, and gives its index. `cost` estimates its time, in any unit."""
        if isinstance(inputs, str) or isinstance(outputs, str):
            raise TypeError("inputs and outputs are lists of names")
        layer = output(abi.graph_add_layer, (self._pointer, encode(name), cost), ctypes.c_int32)
        for tensor in inputs:
            abi.graph_add_input(self._pointer, layer, encode(tensor))
        for tensor in outputs:
            abi.graph_add_output(self._pointer, layer, encode(tensor))
        if split_backward:
            abi.graph_split_backward(self._pointer, layer)
        return layer

    def add_parameter(
        self,
        layer: int,
        name: str,
        shape: Sequence[int],
        dtype: DType = DType.F32,
        *,
        frozen: bool = False,
        sparse: bool = False,
        base: bool = False,
    ) -> None:
        """Layers that declare the same name share one tied weight.

        A `base` weight is frozen, and loaded by the host on every rank before any checkpoint,
        which holds only its checksum. It may be of integers.
        """
        flags = frozen * ParameterFlag.FROZEN | sparse * ParameterFlag.SPARSE
        flags |= base * ParameterFlag.BASE
        abi.graph_add_parameter(
            self._pointer, layer, encode(name), dtype, len(shape), dimensions(shape), flags
        )

    def allow(self, allowances: Allowance) -> None:
        """Says what the host can take. A config that needs more is refused."""
        abi.graph_allow(self._pointer, allowances)

    def set_attribute(self, name: str, value: str | float) -> None:
        """A fact that the parameters' shapes do not show, such as the number of attention heads.

        Checkpoints record `str(value)`, and one that has another value for it is refused.
        """
        abi.graph_set_attribute(self._pointer, encode(name), encode(str(value)))

    def set_layer_memory(
        self, layer: int, *, kept: int = 0, output: int = 0, weight_half: int = 0, scratch: int = 0
    ) -> None:
        """Tells the planner a layer's bytes on the device, for one micro-batch. Rank 0's count.

        `kept` stay from the forward to the backward, besides inputs and outputs, and `weight_half`
        from one half to the other. `scratch` is the most that an item needs only while it runs.
        """
        abi.graph_set_layer_memory(self._pointer, layer, kept, output, weight_half, scratch)

    def set_layer_copy_bytes(self, layer: int, size: int) -> None:
        """Says how many bytes the host keeps on the device in copies of a layer's weights."""
        abi.graph_set_layer_copy_bytes(self._pointer, layer, size)

    def set_program_memory(
        self, *, cpu: int = 0, gpu: int = 0, optimizer: int = 0, loaded: int = 0
    ) -> None:
        """Tells the planner the bytes that each rank needs besides its layers'.

        `optimizer` is what the host's own keeps for each trained element. `loaded` are the weights
        that this process has on the device already, and will bind or free.
        """
        abi.graph_set_program_memory(self._pointer, cpu, gpu, optimizer, loaded)

    def set_layer_costs(
        self,
        layer: int,
        forward: float,
        backward_input: float,
        backward_weight: float,
        activation_bytes: int,
    ) -> None:
        """Replaces an estimate with one micro-batch's measured seconds. For every layer or none."""
        abi.graph_set_layer_costs(
            self._pointer, layer, forward, backward_input, backward_weight, activation_bytes
        )

    @property
    def layer_names(self) -> list[str]:
        count = abi.graph_layer_count(self._pointer)
        return [decode(abi.graph_layer_name(self._pointer, layer)) for layer in range(count)]
