"""Reading YAML as people type it."""

import re
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 1_000_000


class _Loader(yaml.SafeLoader):
    """Unlike PyYAML's own: ``1e6`` and ``1e-3`` are numbers, ``None`` is null, and a repeated key is an error."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def _construct_scientific(loader: _Loader, node: yaml.ScalarNode) -> float:
    number = float(node.value)
    return int(number) if number.is_integer() else number


_Loader.add_implicit_resolver("!scientific", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789"))
_Loader.add_constructor("!scientific", _construct_scientific)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])


def parse_yaml(text: str | bytes, name: str) -> Any:
    """
    :param text: One YAML document
    :param name: Where it comes from, for error messages
    """
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{name}{line} is not valid YAML: {error.problem}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{name} is not UTF-8 text: {error.reason} at position {error.position}") from error


def read_yaml(path: str | Path) -> dict[Any, Any]:
    """Read a YAML file that holds a mapping."""
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is too large for a settings file (over {MAX_BYTES:,} bytes)")
    return as_mapping(parse_yaml(data, str(path)), str(path))


def as_mapping(value: Any, name: str) -> dict[Any, Any]:
    """Return ``value`` if it is a mapping, and an empty one for a key left blank."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{name} must hold `key: value` lines, got {value!r:.60}")
    return value
