"""The errors that users can fix, which the commands print without a traceback."""

import sys
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec

from sgg_d2.stopping import Stopped, on_signal, stop_now


class InputError(ValueError):
    """A file, argument or setting is wrong. The message gives the place, cause and remedy."""


class MissingDependencyError(ImportError):
    """A package is not installed. The message says how to install it."""


def require_detectron2() -> None:
    if find_spec("detectron2") is None:
        raise MissingDependencyError(
            "this needs detectron2, which is not on PyPI. Install it with\n"
            "  conda install -c conda-forge detectron2\n"
            "or build it against your torch with\n"
            "  pip install --no-build-isolation "
            "git+https://github.com/facebookresearch/detectron2.git"
        )


def require(module: str, purpose: str) -> None:
    """Refuse to go on without an optional package."""
    if find_spec(module) is None:
        package = {"sklearn": "scikit-learn"}.get(module, module)
        raise MissingDependencyError(f"{purpose} needs {package}: pip install {package}")


def check_version(version: object, newest: int, source: object) -> None:
    if not isinstance(version, int) or version > newest:
        raise InputError(
            f"{source}: its format version is {version!r}, and this sgg_d2 reads up to {newest}. "
            "Upgrade sgg_d2."
        )


def abridged(items: Sequence[object], limit: int = 8, separator: str = ", ") -> str:
    """Join the first few items, and say how many more there are."""
    rest = [f"and {len(items) - limit} more"] if len(items) > limit else []
    return separator.join([*map(str, items[:limit]), *rest])


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """Return the error for a name outside `valid`, with the likeliest intended one."""
    names = sorted(valid)
    close = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Valid names: {abridged(names, 40)}.")


def exit_status(command: Callable[[], object]) -> int:
    """Run a command, and return its status. Errors that users can fix are printed and give 2."""
    try:
        with on_signal(stop_now):
            status = command()
    except (InputError, MissingDependencyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("error: out of memory. Split the input, or allow the job more.", file=sys.stderr)
        return 2
    except Stopped as stopped:
        print(stopped, file=sys.stderr)
        return stopped.status
    return status if isinstance(status, int) else 0
