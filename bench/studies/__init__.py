"""Measurements of one part of Headrace each, against a peer or against its own other figures."""

from collections.abc import Callable

from sides import Bench

from studies import (
    activations,
    all_reduce,
    bf16,
    elastic,
    forecast,
    growth,
    jax_mini,
    joining,
    llama_70b,
    planning,
    rebalance,
    scaling,
    schedules,
    slow_link,
    telemetry,
    zero,
)

STUDIES: dict[str, Callable[[Bench], None]] = {
    "bf16": bf16.study,
    "activations": activations.study,
    "all-reduce": all_reduce.study,
    "jax": jax_mini.study,
    "zero": zero.study,
    "scaling": scaling.study,
    "rebalance": rebalance.study,
    "growth": growth.study,
    "schedules": schedules.study,
    "forecast": forecast.study,
    "slow-link": slow_link.study,
    "planning": planning.study,
    "llama-70b": llama_70b.study,
    "elastic": elastic.study,
    "joining": joining.study,
    "telemetry": telemetry.study,
}
