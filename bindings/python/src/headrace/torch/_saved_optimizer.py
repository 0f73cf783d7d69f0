"""What the engine does not hold of a torch optimizer's state, in a checkpoint's blob."""

import json
from typing import Any

import torch
from torch.utils._pytree import tree_map

from ._exchange import all_gather, is_plain, pack
from ._optimizer import HostOptimizer
from ._stage import Stage

_MOST_BYTES = 60 << 20  # The engine takes 64 MiB, with all else that the blob has.

# Version 0.1 described each parameter's state in a buffer of its own.
_DESCRIPTION = "headrace.torch.optimizer"
_DESCRIPTION_BYTES = 1024


class SavedOptimizer:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._descriptions = {name: bytearray(_DESCRIPTION_BYTES) for name in stage.parameters}
        for name, text in self._descriptions.items():
            stage.engine.add_buffer(f"{_DESCRIPTION}.{name}", text)

    def save(self, host: HostOptimizer) -> dict[str, Any]:
        """Collective. Gives the state of all ranks' optimizers as that of one."""
        own = host.own_state()
        if not is_plain(own):
            own = {"refused": sorted(_not_plain(own))}
        engine = self._stage.engine
        replicas = all_gather(engine, own, "replica") if host.is_sharded else [own]
        ranks = [rank for stage in all_gather(engine, replicas, "stage") for rank in stage]

        kind = type(host.optimizer).__name__
        way_out = "Choose another optimizer, or save the weights alone from gather_parameters()"
        if refused := sorted({name for rank in ranks for name in rank.get("refused", [])}):
            raise TypeError(
                f"a checkpoint cannot hold {kind}'s {', '.join(refused)}: its state may have only "
                f"tensors and plain values. {way_out}"
            )
        saved = {"kind": kind, **_merged_ranks(ranks)}
        if (size := len(pack(saved))) > _MOST_BYTES:
            names = {key for state in saved["parameters"].values() for key in state["others"]}
            raise ValueError(
                f"{kind} has {size >> 20} MiB of state that is not one fp32 value a weight "
                f"({', '.join(sorted(names))}), and a checkpoint has room for {_MOST_BYTES >> 20}. "
                f"{way_out}"
            )
        return saved

    def load(self, host: HostOptimizer, contents: dict[str, Any]) -> None:
        """Follows the engine's load."""
        saved = contents.get("optimizer")
        if saved is None and "groups" in contents:
            saved = self._of_first_version(contents["groups"], type(host.optimizer).__name__)
        if problem := _misfit(saved or {}, host.optimizer):
            raise ValueError(
                f"the checkpoint {problem}. Its weights and counts have been loaded; to take the "
                "weights alone, make a new engine and pass load_module_only=True"
            )
        host.load_state(saved or {})

    def _of_first_version(self, groups: list[dict[str, Any]], kind: str) -> dict[str, Any]:
        saved: dict[str, Any] = {"kind": kind, "groups": groups, "parameters": {}, "lost": []}
        for name, text in self._descriptions.items():
            description = json.loads(text)
            others = {
                key: torch.tensor(value) if is_tensor else value
                for key, (value, is_tensor) in description["scalars"].items()
            }
            saved["parameters"][name] = {"vectors": description["vectors"], "others": others}
            saved["kind"] = description["kind"]
            saved["lost"] = saved["lost"] or description["lost"]
        return saved | {"shared": {}, "numbers": {}}


def _not_plain(own: dict[str, Any]) -> set[str]:
    holders = [own["shared"], *own["groups"], *(piece["others"] for piece in own["pieces"])]
    return {str(key) for holder in holders for key in holder if not is_plain(holder[key])}


def _merged_ranks(ranks: list[dict[str, Any]]) -> dict[str, Any]:
    """An optimizer may count steps only in groups that have parameters, and only if it has any."""

    def first_with(group: int | None) -> dict[str, Any]:
        holders = (r for r in ranks if any(group in (None, p["group"]) for p in r["pieces"]))
        return next(holders, ranks[0])

    pieces: dict[str, list[dict[str, Any]]] = {}
    for rank in ranks:
        for piece in rank["pieces"]:
            pieces.setdefault(piece["name"], []).append(piece)
    return {
        "parameters": {name: _joined(parts) for name, parts in pieces.items()},
        "groups": [first_with(index)["groups"][index] for index in range(len(ranks[0]["groups"]))],
        "shared": first_with(None)["shared"],
        "numbers": first_with(None)["numbers"],
    }


def _joined(pieces: list[dict[str, Any]]) -> dict[str, Any]:
    """One parameter's state. Stages may cut a tied one at other places, so pieces can overlap."""
    first = max(pieces, key=lambda piece: piece["length"])

    def join(*values: Any) -> Any:
        pairs = list(zip(pieces, values, strict=True))
        if not all(getattr(value, "shape", None) == (piece["length"],) for piece, value in pairs):
            return values[0]
        whole = values[0].new_empty(first["shape"])
        for piece, value in pairs:
            whole.view(-1)[piece["offset"] :][: piece["length"]] = value
        return whole

    if first["length"] == torch.Size(first["shape"]).numel():
        return {"vectors": first["vectors"], "others": first["others"]}
    return {"vectors": first["vectors"], "others": tree_map(join, *(p["others"] for p in pieces))}


def _misfit(saved: dict[str, Any], optimizer: torch.optim.Optimizer) -> str | None:
    saver = saved.get("kind", "the config's optimizer")
    if saver != type(optimizer).__name__:
        return f"has the state of {saver}"
    if lost := saved.get("lost"):
        return f"lacks the optimizer's {lost}"
    groups, own_groups = len(saved["groups"]), len(optimizer.param_groups)
    return None if groups == own_groups else f"has {groups} parameter groups, not {own_groups}"
