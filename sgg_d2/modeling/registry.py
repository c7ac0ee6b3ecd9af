"""Parts that a config chooses by name."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from detectron2.config import CfgNode

from sgg_d2.errors import unknown_name

T = TypeVar("T")
C = TypeVar("C", bound=type)


class Parts(Generic[T]):
    """The classes that `MODEL.RELATION.<key>.NAME` can name."""

    def __init__(self, key: str):
        self.key = key
        self.classes: dict[str, Callable[..., T]] = {}

    def register(self, name: str) -> Callable[[C], C]:
        def add(cls: C) -> C:
            if self.classes.setdefault(name, cls) is not cls:
                raise ValueError(f"a {self.key.lower()} named {name!r} is already registered")
            return cls

        return add

    def build(self, cfg: CfgNode, *args: Any) -> T:
        name = cfg.MODEL.RELATION[self.key].NAME
        if name not in self.classes:
            raise unknown_name(f"MODEL.RELATION.{self.key}.NAME", name, self.classes)
        return self.classes[name](cfg, *args)
