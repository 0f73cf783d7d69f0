"""A backward in two halves.

Most of a weight's gradient is one matrix product or convolution. Autograd's node for that operation
makes only the gradients that are asked for. So the input half runs the whole graph without asking
for those weights, and notes what arrives at each such node. The weight half then runs each of them
alone, for its weights. No product is computed twice. A fused layer needs none of that: it leaves its
weight gradient to the weight half by itself.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, Node

from ._fusion import is_fused

# The nodes that are worth running twice, each with an activation that it has saved.
_PRODUCTS = {
    "AddmmBackward0": "_raw_saved_mat1",
    "MmBackward0": "_raw_saved_self",
    "BmmBackward0": "_raw_saved_self",
    "ConvolutionBackward0": "_raw_saved_input",
}
# Reentrant checkpoints and compiled graphs take only whole backwards.
_INDIVISIBLE = ("CheckpointFunctionBackward", "CompiledFunctionBackward")

WeightHalf = list[Callable[[], None]]


def backward(
    roots: Sequence[Any],
    gradients: Sequence[torch.Tensor],
    only: Sequence[torch.Tensor] = (),
    retain_graph: bool = False,
) -> None:
    """torch.autograd.backward, less its checks in Python, which cost as much as a small layer."""
    torch.autograd.Variable._execution_engine.run_backward(
        tuple(roots), tuple(gradients), retain_graph, False, tuple(only), True, True
    )


class _Graph:
    def __init__(self, roots: Sequence[Node], inputs: Sequence[torch.Tensor]) -> None:
        self.children: dict[Node, list[Node]] = {}
        self.parents = Counter(roots)
        self.leaves: dict[Node, torch.Tensor] = {}
        self.leads_to_input: dict[Node, bool] = {}
        input_ids = {id(tensor) for tensor in inputs}

        stack = list(roots)
        while stack:
            node = stack[-1]
            children = self.children.get(node)
            if children is None:
                children = [child for child, _ in node.next_functions if child is not None]
                self.children[node] = children
                for child in children:
                    self.parents[child] += 1
                stack += children
            elif stack.pop() not in self.leads_to_input:
                if isinstance(node, torch._C._functions.AccumulateGrad):
                    self.leaves[node] = node.variable
                    self.leads_to_input[node] = id(node.variable) in input_ids
                else:
                    self.leads_to_input[node] = any(map(self.leads_to_input.get, children))

    def own_weights(self, node: Node) -> list[Node]:
        """The leaves, other than inputs, that nothing leads to but through this node."""
        found, stack = [], [c for c in self.children[node] if not self.leads_to_input[c]]
        while stack:
            child = stack.pop()
            if self.parents[child] == 1:
                stack += self.children[child]
                if child in self.leaves:
                    found.append(child)
        return found


def _is_plain_product(node: Node) -> bool:
    """Under checkpointing or offloading, running a node again would repeat all that work too."""
    saved = _PRODUCTS.get(type(node).__name__)
    return saved is not None and getattr(getattr(node, saved), "unpack_hook", None) is None


def _run_for_weights(node: Node, arrived: list[Any], weights: list[torch.Tensor]) -> None:
    if not arrived or arrived[0][0] is None:
        return
    gradients = arrived.pop()
    # A hook on the node's output has had its say already.
    with node.register_prehook(lambda _: gradients):
        backward([GradientEdge(node, 0)], gradients, only=weights)


def _defer_fused(graph: _Graph, rest: WeightHalf) -> None:
    nodes: list[Any] = list(filter(is_fused, graph.children))
    for node in nodes:
        # What else adds to the weight's gradient would come in another order than in a whole one.
        is_only_use = graph.parents[node.next_functions[0][0]] == 1
        if is_only_use and node._raw_saved_tensors[0].unpack_hook is None:
            node.weight_half = rest


def input_half(
    roots: list[torch.Tensor], gradients: list[torch.Tensor], inputs: list[torch.Tensor]
) -> WeightHalf:
    """Fills in `grad` of the inputs and of some weights. Gives the calls that do the rest."""
    if not inputs:
        return [partial(backward, roots, gradients)]

    graph = _Graph([torch.autograd.graph.get_gradient_edge(root).node for root in roots], inputs)
    rest: WeightHalf = []
    _defer_fused(graph, rest)
    deferred = {
        node: weights
        for node, leads_to_input in graph.leads_to_input.items()
        if leads_to_input and _is_plain_product(node) and (weights := graph.own_weights(node))
    }
    if not deferred or any(type(node).__name__.endswith(_INDIVISIBLE) for node in graph.children):
        backward(roots, gradients)
        return rest

    hooks = []
    for node in reversed(deferred):
        arrived: list[Any] = []
        hooks.append(node.register_prehook(arrived.append))
        weights = [graph.leaves.pop(leaf) for leaf in deferred[node]]
        rest.append(partial(_run_for_weights, node, arrived, weights))
    backward(roots, gradients, only=[*graph.leaves.values()], retain_graph=True)
    for hook in hooks:
        hook.remove()
    return rest
