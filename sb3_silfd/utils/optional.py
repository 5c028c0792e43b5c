"""Importing optional packages."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """
    Import an optional package, or say how to install it.

    :param module: What to import
    :param extra: The extra of this package that brings it
    """
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        command = f'pip install "sb3_silfd[{extra}]"' + (" && pip install --no-deps dm-control" if extra == "dmc" else "")
        raise ImportError(f"This needs {error.name}, which is missing. Install it: {command}") from error
