"""How a model's arguments and results nest, as JSON. Reading that imports nothing and evaluates nothing."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from systolic.adapters.torch_private import pytree

_SEQUENCES = {"tuple": tuple, "list": list}
_KINDS = ("tensor", "constant", "tuple", "list", "dict", "namedtuple", "record")


class Record(dict[Any, Any]):
    """A dict whose items are attributes too, as in the configurations of Diffusers."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no {name!r} among {list(self)}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class Result(Record):
    """Stands for a class of results that this process has not imported. Like those, it can be indexed by place."""

    def __getitem__(self, key: Any) -> Any:
        return tuple(self.values())[key] if isinstance(key, int | slice) else super().__getitem__(key)


def dotted(path: Iterable[Any]) -> str:
    return ".".join(map(str, path))


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


@dataclass
class Tree:
    kind: str  # one of _KINDS
    value: Any = None  # a tensor's place among the inputs or the outputs, a constant, or the name of a class
    children: dict[Any, "Tree"] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_spec(cls, spec: pytree.TreeSpec, leaves: Iterator["Tree"]) -> "Tree":
        if spec.is_leaf():
            return next(leaves)
        children = [cls.from_spec(child, leaves) for child in spec.children()]
        if spec.type in (tuple, list):
            return cls(spec.type.__name__, None, dict(enumerate(children)))
        if spec.type is collections.namedtuple:
            return cls("namedtuple", class_name(spec.context), dict(zip(spec.context._fields, children, strict=True)))
        if hasattr(spec.type, "n_fields"):  # as the results of torch.max
            fields = spec.type.__match_args__
            return cls("namedtuple", class_name(spec.type), dict(zip(fields, children, strict=True)))
        if spec.type is torch.Size:
            return cls("tuple", None, dict(enumerate(children)))
        keys = spec.context
        if keys and isinstance(keys, list) and isinstance(keys[0], list):  # a dataclass, then its fields that are None
            keys = keys[0]
        if not isinstance(keys, list) or len(keys) != len(children) or not all(isinstance(k, str | int) for k in keys):
            raise TypeError(f"an engine cannot take or return a {spec.type.__name__} of {keys}")
        named = dict(zip(keys, children, strict=True))
        is_dict = spec.type in (dict, collections.OrderedDict)
        return cls("dict", None, named) if is_dict else cls("record", class_name(spec.type), named)

    @classmethod
    def from_json(cls, data: Any) -> "Tree":
        kind, value, children = data
        if kind not in _KINDS:
            raise ValueError(f"there is no kind {kind!r}")
        return cls(kind, value, {key: cls.from_json(child) for key, child in children})

    def to_json(self) -> Any:
        return [self.kind, self.value, [[key, child.to_json()] for key, child in self.children.items()]]

    def leaves(self, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], "Tree"]]:
        """Yields each leaf with the keys that lead to it."""
        if self.kind in ("tensor", "constant"):
            yield path, self
        for key, child in self.children.items():
            yield from child.leaves((*path, key))

    def places(self) -> list[Any]:
        return [leaf.value for _, leaf in self.leaves() if leaf.kind == "tensor"]

    def take(self, given: Any, name: str, tensors: dict[int, Tensor]) -> None:
        """Puts the tensors of an argument in their places, and checks that the rest is as it was exported."""
        if self.kind == "tensor":
            if not isinstance(given, Tensor):
                raise TypeError(f"the input '{name}' must be a tensor, not {_show(given)}")
            tensors[self.value] = given
        elif self.kind == "constant":
            if not _same_constant(given, self.value):
                raise ValueError(f"'{name}' was fixed as {self.value!r} by the export, but is {_show(given)}")
        else:
            items = self._items(given)
            if items is None or items.keys() != self.children.keys():
                kind = self.value or self.kind
                wanted = f"{len(self.children)} items" if self.kind in _SEQUENCES else f"the keys {list(self.children)}"
                raise ValueError(f"'{name}' was exported as a {kind} with {wanted}, but is {_show(given)}")
            for key, child in self.children.items():
                child.take(items[key], f"{name}.{key}", tensors)

    def _items(self, given: Any) -> Mapping[Any, Any] | None:
        if self.kind in _SEQUENCES:
            return dict(enumerate(given)) if isinstance(given, tuple | list) else None
        if isinstance(given, Mapping) or is_nothing(given):
            return given or {}
        return {key: getattr(given, key) for key in self.children if hasattr(given, str(key))} or None

    def build(self, tensors: list[Tensor], classes: Mapping[str, type]) -> Any:
        if self.kind == "tensor":
            return tensors[self.value]
        if self.kind == "constant":
            return self.value
        items = {key: child.build(tensors, classes) for key, child in self.children.items()}
        if self.kind in _SEQUENCES:
            return _SEQUENCES[self.kind](items.values())
        if self.kind == "dict":
            return items
        if self.kind == "namedtuple":
            return classes[self.value]._make(items.values())  # type: ignore[attr-defined]
        return _record_class(self.value, items)(**items)

    def namedtuples(self) -> dict[str, type]:
        """A stand-in class for each named tuple in the tree, by its name."""
        found = {name: kind for child in self.children.values() for name, kind in child.namedtuples().items()}
        if self.kind == "namedtuple":
            name = self.value.rpartition(".")[2]
            found[self.value] = collections.namedtuple(name, list(self.children), rename=True)
        return found


def is_nothing(value: Any) -> bool:
    """Pipelines pass either of these for an option that is not in use."""
    return value is None or (isinstance(value, dict) and not value)


def _same_constant(given: Any, exported: Any) -> bool:
    if exported is None:
        return is_nothing(given)
    return isinstance(given, int | float | str) and (given == exported or repr(given) == repr(exported))  # as NaN


def _show(value: Any) -> str:
    if torch.is_tensor(value):
        return "a tensor"
    if isinstance(value, Mapping):
        return f"a {type(value).__name__} with the keys {list(value)}"
    return f"a {type(value).__name__} with {len(value)} items" if isinstance(value, tuple | list) else repr(value)


def _record_class(name: str, fields: Mapping[str, Any]) -> Any:
    """Finds the dataclass only if the program has itself imported it and registered it as a PyTorch container."""
    for kind in list(pytree.SUPPORTED_NODES):
        if dataclasses.is_dataclass(kind) and class_name(kind) == name:
            return kind if fields.keys() <= {field.name for field in dataclasses.fields(kind)} else Result
    return Result
