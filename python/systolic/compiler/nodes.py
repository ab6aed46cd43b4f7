"""What a node of Dynamo's or AOTAutograd's graph holds."""

from typing import Any

import torch
from torch.fx import Node

from systolic.adapters.torch_private import tree_leaves


def example(node: Node) -> Any:
    """The fake value that Dynamo or AOTAutograd gave the node."""
    return node.meta.get("example_value", node.meta.get("val"))


def tensors(node: Node) -> list[torch.Tensor]:
    return [each for each in tree_leaves(example(node)) if torch.is_tensor(each)]


def devices(node: Node) -> set[str]:
    """The types of device on which the node's tensors have elements."""
    return {each.device.type for each in tensors(node)} - {"meta"}


def name(node: Node) -> str:
    """Returns the name of the function, method or op that the node calls."""
    return str(getattr(node.target, "__name__", node.target))
