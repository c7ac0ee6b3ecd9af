"""Read configs and overrides, refusing what would otherwise pass in silence or run code."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from sgg_d2.config import add_sgg_config
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.formats.documents import read_yaml

BASE_KEY = "_BASE_"


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_sgg_config(cfg)
    return cfg


def _root() -> Path:
    package = Path(__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def _shipped(pattern: str) -> list[Path]:
    return [path for path in sorted(_root().glob(pattern)) if not path.stem.startswith("base")]


def shipped_configs() -> dict[str, Path]:
    """Return the package's configs by name, such as "small/penet"."""
    paths = [path for path in _shipped("*/*.yaml") if path.parent.name != "options"]
    return {f"{path.parent.name}/{path.stem}": path for path in paths}


def shipped_options() -> dict[str, Path]:
    """Return the partial configs that can follow a name, as in "small/penet+focal"."""
    return {path.stem: path for path in _shipped("options/*.yaml")}


def _find(name: str, shipped: dict[str, Path], kind: str) -> Path:
    if not Path(name).is_file() and name not in shipped:
        raise unknown_name(kind, name, shipped)
    return Path(name) if Path(name).is_file() else shipped[name]


def _merge_file(cfg: CfgNode, path: Path, below: tuple[Path, ...] = ()) -> None:
    """Merge a file after its `_BASE_`, as detectron2 does, but only as plain data and from disk."""
    settings = read_yaml(path)
    bases = settings.pop(BASE_KEY, [])
    for name in bases if isinstance(bases, list) else [bases]:
        base = path.parent / os.path.expanduser(str(name).replace("\\", "/"))  # noqa: PTH111
        if not base.is_file() or base.resolve() in below:
            raise InputError(f"{path}: its {BASE_KEY}, {base}, is missing or leads back to it.")
        _merge_file(cfg, base, (*below, base.resolve()))
    merge_from(cfg, settings, path)


def merge_from(cfg: CfgNode, settings: Any, source: object) -> None:
    try:
        merge_settings(cfg, settings)
    except (ValueError, TypeError, AssertionError, RecursionError) as error:
        raise InputError(f"{source}: not a usable config: {error}") from None


def load_config(name_or_file: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return a shipped or own config, with any "+option"s and `KEY VALUE` overrides applied."""
    name, options = str(name_or_file), list[str]()
    while "+" in name and not Path(name).is_file():
        name, _, option = name.rpartition("+")
        options.insert(0, option)
    cfg = default_config()
    _merge_file(cfg, _find(name, shipped_configs(), "config file or name"))
    for option in options:
        _merge_file(cfg, path := _find(option, shipped_options(), "option"))
        cfg.OUTPUT_DIR += f"+{path.stem}"
    return _overridden(cfg, overrides)


def fine_tuning_config(settings: dict[str, Any], overrides: Sequence[Any] = ()) -> CfgNode:
    """Return a short schedule for the model that a bundle's `settings` describe."""
    cfg = default_config()
    _merge_file(cfg, _root() / "small/base_fine_tune.yaml")
    merge_settings(cfg, settings)
    # The papers' pyramid would take 40 MB a photo.
    cfg.DATALOADER.CACHE.ENABLED = cfg.MODEL.BACKBONE.NAME == "TimmBackbone"
    return _overridden(cfg, overrides)


def _overridden(cfg: CfgNode, overrides: Sequence[Any]) -> CfgNode:
    if len(overrides) % 2:
        raise InputError(f"overrides are KEY VALUE pairs, but {overrides[-1]!r} has no partner.")
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        for part in reversed(key.split(".")):
            value = {part: value}
        merge_settings(cfg, value)
    return cfg


def merge_settings(node: CfgNode, settings: dict[str, Any], prefix: str = "") -> None:
    """Merge nested settings. Unlike yacs, name the valid keys and accept 1 for 1.0."""
    if not isinstance(settings, dict):
        raise InputError(f"{prefix or 'the file'} holds keys, and can't be {settings!r}.")
    for key, value in settings.items():
        name = f"{prefix}.{key}".lstrip(".")
        if node.is_new_allowed():
            node[str(key).upper()] = CfgNode._decode_cfg_value(value)
            continue
        if key not in node:
            raise unknown_name(f"key under {prefix or 'the config'}:", key, node)
        default = node[key]
        if isinstance(default, CfgNode):
            merge_settings(default, value, name)
            continue
        if not isinstance(default, str):
            value = CfgNode._decode_cfg_value(value)
            if isinstance(default, list | tuple) and isinstance(value, str):
                with suppress(yaml.YAMLError):
                    value = yaml.load(value, yaml.BaseLoader)  # unquoted names, as in [on, under]
            if isinstance(default, float) and type(value) is int:
                value = float(value)
            elif isinstance(default, bool) and value in ("true", "false"):
                value = value == "true"
            elif isinstance(default, list | tuple) and isinstance(value, list | tuple):
                value = type(default)(value)
        if default is not None and type(value) is not type(default):
            raise InputError(f"{name} takes a value like {default!r}, not {value!r}.")
        node[key] = value
