"""The part of PipelineEngine that tells of its place, sizes, counters and rates."""

from collections.abc import Sequence

import torch

from ..config import Config
from ..result import Result
from ..world import World
from ._distributed import local_rank
from ._optimizer import groups_of, rate_of
from ._runs import Runs
from ._schedulers import EngineScheduler
from ._stage import Stage
from .module import PipelineModule
from .reports import ADDITIONAL_LOSS


class EngineQueries:
    """A rank may call these by itself. They have DeepSpeed's names."""

    def __init__(
        self, world: World, config: Config, stage: Stage, runs: Runs, rate_scales: Sequence[float]
    ) -> None:
        self._stage, self._runs = stage, runs
        self.world, self.config, self.core = world, config, stage.engine
        self.module, self.device = stage.module, stage.device
        self.global_rank, self.local_rank = world.rank, local_rank()
        self.stage_id, self.num_stages = self.core.axis_index("stage"), self.core.axis_size("stage")
        self.optimizer = None if stage.optimizer is None else stage.optimizer.optimizer
        self.lr_scheduler = None if stage.optimizer is None else stage.optimizer.scheduler
        self._config_scheduler = EngineScheduler(self.core, rate_scales)
        if "scheduler.type" in config:
            self.lr_scheduler = self._config_scheduler
        self.grid = self.mpu = PipelineModule.mpu(self.module)
        self.world_size, self.dp_world_size = world.size, self.grid.data_parallel_size
        self.is_pipe_parallel, self.is_data_parallel = self.num_stages > 1, self.dp_world_size > 1
        self._show_rate()

    @property
    def result(self) -> Result | None:
        """That of the latest training or evaluation."""
        return self._runs.latest

    def is_first_stage(self) -> bool:
        return self._stage.is_first

    def is_last_stage(self) -> bool:
        """Whether this rank has the last layer. Under a V schedule, that is stage 0."""
        return self._stage.is_last

    def get_pipeline_parallel_rank(self) -> int:
        return self.stage_id

    def zero_optimization_stage(self) -> int:
        return self.config.integer("zero_optimization.stage")

    def fp16_enabled(self) -> bool:
        return self._stage.settings.weights == torch.float16

    def bfloat16_enabled(self) -> bool:
        return self._stage.settings.weights == torch.bfloat16

    def gradient_clipping(self) -> float:
        return self.config.real("gradient_clipping")

    @property
    def micro_batches(self) -> int:
        return self.core.accumulation_steps

    def gradient_accumulation_steps(self) -> int:
        return self.micro_batches

    def train_micro_batch_size_per_gpu(self) -> int:
        return self.config.integer("train_micro_batch_size_per_gpu")

    def train_batch_size(self) -> int:
        return self.micro_batches * self._samples_of_one_turn()

    def _samples_of_one_turn(self) -> int:
        return self.train_micro_batch_size_per_gpu() * self.core.axis_size("replica")

    @property
    def global_steps(self) -> int:
        return self.core.counter("steps")

    @property
    def global_samples(self) -> int:
        return self.core.counter("samples")

    @property
    def skipped_steps(self) -> int:
        return self.core.counter("skipped_steps")

    def get_global_grad_norm(self) -> float | None:
        """The latest step's, before clipping."""
        step = self._runs.latest_step
        return None if step is None else step.gradient_norm

    def get_lr(self) -> list[float]:
        """Each group's rate in the next update."""
        self._show_rate()
        if self.optimizer is not None:
            return [rate_of(group) for group in groups_of(self.optimizer)]
        return self._config_scheduler.get_lr()

    def _show_rate(self) -> None:
        if self._stage.optimizer is not None:
            self._stage.optimizer.follow_config(self.core.learning_rate)

    def get_additional_losses(self) -> dict[str, torch.Tensor] | None:
        """The latest step's means of what the module's method of this name gave."""
        step = self._runs.latest_step
        metrics = {} if step is None else step.metrics
        losses = {
            name.removeprefix(ADDITIONAL_LOSS): torch.tensor(metric.value, device=self.device)
            for name, metric in metrics.items()
            if name.startswith(ADDITIONAL_LOSS)
        }
        return losses or None
