"""Where a resolved config keeps the weights and the optimizer's state."""

from ..config import Config
from ..errors import ConfigError
from ._pages import can_page


def _has_replicas(config: Config) -> bool:
    return config.integer("headrace.replicas") > 1


def _is_offloaded(config: Config, section: str, older_key: str) -> bool:
    """A CPU's host is its device."""
    device = config.text(f"zero_optimization.{section}.device")
    to_host = device == "cpu" or config.text(f"zero_optimization.{older_key}") == "true"
    return device == "nvme" or (to_host and config.text("headrace.device") == "cuda")


def _offloads_parameters(config: Config) -> bool:
    is_zero3 = config.integer("zero_optimization.stage") == 3
    return is_zero3 and _is_offloaded(config, "offload_param", "cpu_offload_param")


def shards_optimizer(config: Config) -> bool:
    return config.integer("zero_optimization.stage") > 0 and _has_replicas(config)


def pages_parameters(config: Config) -> bool:
    is_sharded = config.integer("zero_optimization.stage") == 3 and _has_replicas(config)
    return is_sharded or _offloads_parameters(config)


def _offloads(config: Config) -> bool:
    return _is_offloaded(config, "offload_optimizer", "cpu_offload") or _offloads_parameters(config)


def updates_in_parts(config: Config) -> bool:
    return config.text("optimizer.type") == "host" and _offloads(config)


def saves_memory(config: Config) -> bool:
    return pages_parameters(config) or _offloads(config)


def check_torch_can_follow(config: Config) -> None:
    if (pages_parameters(config) or updates_in_parts(config)) and not can_page():
        raise ConfigError(
            "ZeRO 3, and an offload under a torch optimizer, need PyTorch 2.12 or later; upgrade "
            "it, or use ZeRO 2 and the config's optimizer"
        )
