"""What an engine's metadata holds: how Python calls it, and the model's configuration."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from systolic.engine.trees import Record, Tree, dotted, is_nothing

_KEY = "systolic"  # tells our metadata from another writer's


@dataclass
class Interface:
    arguments: dict[str, Tree]
    positional: list[str]  # the names of arguments that are given by place
    result: Tree
    unused: list[str] = field(default_factory=list)  # the model's weights that the graph does not read
    config: Any = None

    @classmethod
    def read(cls, info: Mapping[str, Any]) -> "Interface":
        """Reads the interface from an engine's metadata.

        If another program wrote the file, the engine takes its inputs in order, and returns a tensor or a tuple of
        them.
        """
        inputs, outputs = [name for name, *_ in info["inputs"]], range(len(info["outputs"]))
        try:
            held = json.loads(info["metadata"])[_KEY]
        except (ValueError, TypeError, KeyError, RecursionError):
            results = {place: Tree("tensor", place) for place in outputs}
            result = results[0] if len(results) == 1 else Tree("tuple", None, results)
            return cls({name: Tree("tensor", place) for place, name in enumerate(inputs)}, inputs, result)
        try:
            read = cls(
                {name: Tree.from_json(tree) for name, tree in held["arguments"].items()},
                list(map(str, held["positional"])),
                Tree.from_json(held["result"]),
                list(map(str, held["unused"])),
                None if held["config"] is None else Record(held["config"]),
            )
            read.result.namedtuples()
            taken = [place for tree in read.arguments.values() for place in tree.places()]
            if sorted(taken) == list(range(len(inputs))) and read.result.places() == list(outputs):
                return read
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise ValueError(f"the engine's metadata is malformed: {error!r}") from error
        raise ValueError("the engine's metadata does not match its inputs and outputs")

    def write(self) -> str:
        held = {
            "arguments": {name: tree.to_json() for name, tree in self.arguments.items()},
            "positional": self.positional,
            "result": self.result.to_json(),
            "unused": self.unused,
            "config": _settings(self.config),
        }
        return json.dumps({_KEY: held}, default=str, skipkeys=True)

    def constants(self) -> dict[str, Any]:
        """The arguments that the export fixed."""
        leaves = (each for name, tree in self.arguments.items() for each in tree.leaves((name,)))
        return {dotted(path): leaf.value for path, leaf in leaves if leaf.kind == "constant"}

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        """The engine's inputs. An argument that has no tensor may be left out."""
        if len(args) > len(self.positional):
            raise TypeError(
                f"the engine takes {len(self.positional)} arguments by place, not {len(args)}; "
                f"their names are {', '.join(self.arguments)}"
            )
        given = dict(zip(self.positional, args, strict=False))
        if twice := given.keys() & kwargs.keys():
            raise TypeError(f"the engine was given '{min(twice)}' twice")
        given.update(kwargs)
        tensors: dict[int, Tensor] = {}
        for name, value in given.items():
            if name in self.arguments:
                self.arguments[name].take(value, name, tensors)
            elif not is_nothing(value):
                raise TypeError(f"the engine has no input '{name}'; it was exported with {', '.join(self.arguments)}")
        if missing := [f"'{name}'" for name, tree in self.arguments.items() if name not in given and tree.places()]:
            raise TypeError(f"the engine lacks its input {', '.join(missing)}")
        return [tensors[place] for place in range(len(tensors))]


def _settings(config: Any) -> dict[str, Any] | None:
    if config is None:
        return None
    if isinstance(config, Mapping):
        return dict(config)
    return dict(config.to_dict() if hasattr(config, "to_dict") else getattr(config, "__dict__", {}))
