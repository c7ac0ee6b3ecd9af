"""Parts that a config chooses by name, and the plug-in files that add to them."""

import inspect
import sys
from collections.abc import Callable, Iterable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, Generic, TypeVar

from detectron2.config import CfgNode

from sgg_d2.config import as_keywords
from sgg_d2.errors import InputError, unknown_name

T = TypeVar("T")
C = TypeVar("C", bound=type)


class Parts(Generic[T]):
    """The classes of one kind, by name."""

    def __init__(self, key: str):
        self.key = key
        self.classes: dict[str, Callable[..., T]] = {}

    def register(self, name: str) -> Callable[[C], C]:
        def add(cls: C) -> C:
            if self.classes.setdefault(name, cls) is not cls:
                raise InputError(f"a {self.key.lower()} named {name!r} is already registered.")
            return cls

        return add

    def get(self, name: str, source: str) -> Callable[..., T]:
        """Return the class that the config key `source` names."""
        if name not in self.classes:
            error = unknown_name(source, name, self.classes)
            raise InputError(f"{error} If a plug-in defines it, pass --plugin FILE.py.")
        return self.classes[name]

    def build(self, cfg: CfgNode, *args: Any) -> T:
        """Build the part that `MODEL.RELATION.<key>` names, with its `ARGS` as keywords."""
        node, source = cfg.MODEL.RELATION[self.key], f"MODEL.RELATION.{self.key}"
        cls = self.get(node.NAME, f"{source}.NAME")
        parameters = inspect.signature(cls).parameters.values()
        accepted = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        for key in node.ARGS:
            if key.lower() not in accepted:
                raise unknown_name(f"key under {source}.ARGS:", key, map(str.upper, accepted))
        return cls(cfg, *args, **as_keywords(node.ARGS))


def load_plugins(paths: Iterable[Path]) -> None:
    """Run each Python file once. Only a command line names them, never a config or a bundle."""
    for path in paths:
        spec = spec_from_file_location(f"sgg_d2_plugin_{path.stem}", path.resolve())
        if not path.is_file() or spec is None or spec.loader is None:
            raise InputError(f"{path}: there is no such Python file. Check --plugin.")
        if (loaded := sys.modules.get(spec.name)) is None:
            sys.modules[spec.name] = module = module_from_spec(spec)
            spec.loader.exec_module(module)
        elif loaded.__file__ != spec.origin:
            raise InputError(f"{path} and {loaded.__file__} have the same name. Rename one.")
