"""Reading the parameters of users' functions and classes."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """As ``inspect.signature``, which by itself fails on an annotation whose name is imported only for type checkers."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
