"""Reading YAML as people type it."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

#: The limit on a file, and on what it would come to with its aliases written out
MAX_BYTES = 1_000_000
_TEXT, _NULL, _MERGE = (f"tag:yaml.org,2002:{kind}" for kind in ("str", "null", "merge"))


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
_Loader.add_implicit_resolver(_NULL, re.compile("None$"), ["N"])


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _measure(node: yaml.Node, sizes: dict[yaml.Node, float]) -> float:
    """The characters that a node takes once its aliases are written out. ``sizes`` gets those of all nodes in it."""
    if node not in sizes:
        sizes[node] = math.inf  # what a node that holds itself comes to
        own = len(node.value) + 1 if isinstance(node, yaml.ScalarNode) else 1
        sizes[node] = own + sum(_measure(child, sizes) for child in _children(node))
    return sizes[node]


def _keep_as_text(names: yaml.Node) -> None:
    """Have a name, a list of names, or the keys of a mapping read as they are spelled: ``no``, ``0.10`` and ``007`` too."""
    if isinstance(names, yaml.ScalarNode):
        names.tag = _NULL if names.tag == _NULL else _TEXT
    elif isinstance(names, yaml.SequenceNode):
        for item in names.value:
            if isinstance(item, yaml.ScalarNode):
                item.tag = _TEXT
            else:
                _keep_as_text(item)
    else:
        for key, value in names.value:
            if key.tag == _MERGE:
                _keep_as_text(value)
            elif isinstance(key, yaml.ScalarNode):
                key.tag = _TEXT


def parse_yaml(text: str | bytes, name: str, named: Collection[str] = ()) -> Any:
    """
    :param text: One YAML document
    :param name: Where it comes from, for error messages
    :param named: The keys under which names stand, at any depth. Those stay text whatever they look like.
    """
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        sizes: dict[yaml.Node, float] = {}
        if _measure(root, sizes) > MAX_BYTES:
            raise ValueError(f"{name} is too large with its aliases written out (over {MAX_BYTES:,} characters)")
        for node in sizes:
            for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
                if isinstance(key, yaml.ScalarNode) and key.value in named:
                    _keep_as_text(value)
        return loader.construct_document(root)
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # As a repr, the text shows what the eye misses, such as a no-break space
        mark = error.context_mark or error.problem_mark
        rest = re.split("[\r\n\0]", mark.buffer[mark.pointer :][:30])[0] if mark and mark.buffer else ""
        near = f", near {rest!r}" if rest else ""
        raise ValueError(f"{name}{line} is not valid YAML: {error.problem}{near}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"{name} is not UTF-8 text: {error.reason} at position {error.position}") from error


def read_yaml(path: str | Path, named: Collection[str] = ()) -> dict[Any, Any]:
    """Read a YAML file that holds a mapping. For ``named``, see :func:`parse_yaml`."""
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is too large for a settings file (over {MAX_BYTES:,} bytes)")
    return as_mapping(parse_yaml(data, str(path), named), str(path))


def as_mapping(value: Any, name: str) -> dict[Any, Any]:
    """Return ``value`` if it is a mapping, and an empty one for a key left blank."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{name} must hold `key: value` lines, got {value!r:.60}")
    return value
