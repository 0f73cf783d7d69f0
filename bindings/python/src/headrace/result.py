"""What one run did."""

import math
from ctypes import byref, c_char_p, c_double, c_int64
from dataclasses import dataclass
from typing import NamedTuple

from ._abi import abi, decode, encode, outputs
from ._dlpack import DLTensor
from ._handle import Handle
from ._interrupts import Interrupts
from .graph import Graph
from .tensor import Tensor


@dataclass(frozen=True)
class Metric:
    value: float
    weight: float


class Loss(NamedTuple):
    total: float
    weight: float


@dataclass(frozen=True)
class Record:
    """A monitor's point. `position` is the samples for a tag in Train/Samples/, else the step."""

    tag: str
    value: float
    position: int


def known(value: float) -> float | None:
    return None if math.isnan(value) else value


class Result(Handle):
    """It does not change, and outlives its engine. What this rank does not know is None."""

    _interrupts: Interrupts

    @property
    def is_end_of_data(self) -> bool:
        """Whether every replica was at the end of its data, so that nothing ran."""
        return bool(abi.result_is_end_of_data(self._pointer))

    @property
    def is_step(self) -> bool:
        """Whether the run closed a window."""
        return bool(abi.result_is_step(self._pointer))

    @property
    def is_skipped(self) -> bool:
        """Whether the step made no update, for want of weight or of a finite gradient."""
        return bool(abi.result_is_skipped(self._pointer))

    @property
    def should_stop(self) -> bool:
        """Whether any rank has asked to stop. All ranks learn it at the same step."""
        return self.stop_reason != 0

    @property
    def stop_reason(self) -> int:
        """The largest that any rank has given to `Engine.request_stop`, or 0. Ctrl-C gives 2."""
        self._interrupts.is_heeded = True
        return self._stop_reason()

    def _stop_reason(self) -> int:
        return abi.result_stop_reason(self._pointer)

    @property
    def step(self) -> int:
        """The steps so far, this one included."""
        return abi.result_step(self._pointer)

    @property
    def micro_batches(self) -> int:
        return abi.result_micro_batches(self._pointer)

    @property
    def loss(self) -> float | None:
        """The mean over the step or evaluation and all replicas, loss terms included."""
        return abi.result_loss(self._pointer) if abi.result_has_loss(self._pointer) else None

    @property
    def weight(self) -> float | None:
        return known(abi.result_weight(self._pointer))

    @property
    def loss_terms(self) -> dict[str, float]:
        indices = range(abi.result_loss_term_count(self._pointer))
        return dict(
            outputs(abi.result_loss_term, (self._pointer, index), c_char_p, c_double)
            for index in indices
        )

    @property
    def gradient_norm(self) -> float | None:
        """Before clipping."""
        return abi.result_gradient_norm(self._pointer) if self.is_step else None

    @property
    def learning_rate(self) -> float | None:
        return known(abi.result_learning_rate(self._pointer))

    @property
    def loss_scale(self) -> float | None:
        return known(abi.result_loss_scale(self._pointer))

    def micro_batch_loss(self, micro_batch: int) -> Loss:
        """On the last stage, with RunFlag.KEEP_LOSSES."""
        place = self._pointer, micro_batch
        return Loss(*outputs(abi.result_micro_batch_loss, place, c_double, c_double))

    def output(self, micro_batch: int, name: str | None = None) -> Tensor:
        """On the last stage, with RunFlag.KEEP_OUTPUTS: an output of the last layer."""
        view = DLTensor()
        abi.result_output(self._pointer, micro_batch, encode(name), byref(view))
        return Tensor(view, self._pointer, readonly=True)

    @property
    def metrics(self) -> dict[str, Metric]:
        rows = (
            outputs(abi.result_metric, (self._pointer, index), c_char_p, c_double, c_double)
            for index in range(abi.result_metric_count(self._pointer))
        )
        return {name: Metric(value, weight) for name, value, weight in rows}

    def write_costs(self, graph: Graph) -> None:
        """After RunFlag.TRIAL, gives each layer of a graph like the engine's its measured times."""
        abi.result_write_costs(self._pointer, graph._pointer)

    @property
    def records(self) -> list[Record]:
        """On rank 0, the points that the monitors get, whether or not one is enabled."""
        return [
            Record(*outputs(abi.result_record, (self._pointer, index), c_char_p, c_double, c_int64))
            for index in range(abi.result_record_count(self._pointer))
        ]

    def timer(self, name: str, rank: int = 0) -> float | None:
        """On rank 0, at a step that reports timers: a rank's milliseconds since the last report."""
        return known(abi.result_timer(self._pointer, rank, encode(name)))

    @property
    def log(self) -> str:
        """Lines that the engine has printed, unless headrace.print_log is false."""
        return decode(abi.result_log(self._pointer))

    @property
    def warnings(self) -> str:
        return decode(abi.result_warnings(self._pointer))
