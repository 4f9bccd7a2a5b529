"""Reading YAML and JSON files into typed settings."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from jigless.errors import JiglessError

T = TypeVar("T")
MAX_BYTES = 8_000_000
_COMPLAINT = re.compile(r"(?s)(.*?)(?: - within `([^`]*)`)?(?: - at `(?:key` in `)?\$([^`]*)`)?")
_LOOSE_NUMBER = re.compile(r"([-+]?(\d+\.|\.\d+)|\+\d+\.\d+)([eE][-+]?\d+)?")  # 1. and .5 and +0.5
_TEXT_KEYS = ("id", "name", "part", "revision", "instruction", "relative_to", "after", "mesh")  # where 1. stays 1.


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for the schema to type, so that a part named `no` or `007` keeps its name."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._texts: set[yaml.Node] = set()

    def construct_scalar(self, node: Any) -> Any:
        try:  # JSON tools write an emoji as two escapes
            text = super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError as error:
            raise yaml.MarkedYAMLError(problem="half a character", problem_mark=node.start_mark) from error
        is_number = not node.style and node not in self._texts and _LOOSE_NUMBER.fullmatch(text)
        return repr(float(text)) if is_number else text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise yaml.MarkedYAMLError(problem=f"`{repeated[0]}` is given twice", problem_mark=node.start_mark)
        for key, value in node.value:
            if key.value in _TEXT_KEYS:
                self._texts.update(value.value if isinstance(value, yaml.SequenceNode) else [value])
        return super().construct_mapping(node, deep)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise JiglessError(f"{path}: larger than the limit of {MAX_BYTES // 10**6} MB")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise JiglessError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise JiglessError(f"{path}: not UTF-8 text; save it as UTF-8") from error


class Mistake(ValueError):
    """For a schema's own checks. `place` leads on from the struct that raises it, such as `.steps[2].part`."""

    def __init__(self, problem: str, place: str) -> None:
        super().__init__(f"{problem} - within `{place}`")


def parse_settings(text: str, schema: type[T], path: Path) -> T:
    try:
        if path.suffix.lower() == ".json":
            return msgspec.json.decode(text, type=schema, strict=False)
        return msgspec.convert(yaml.load(text, _Loader), schema, strict=False)
    except msgspec.ValidationError as error:
        problem, within, at = _COMPLAINT.fullmatch(str(error)).groups("")  # type: ignore[union-attr]
        unknown = re.search(r"unknown field `(.+)`", problem)
        place = at + within + (f".{unknown[1]}" if unknown else "")
        raise mistake_in(path, problem, place, text) from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise JiglessError(f"{path}{line}: {', '.join(filter(None, (error.context, error.problem)))}") from error
    except (yaml.YAMLError, msgspec.MsgspecError, RecursionError) as error:
        raise JiglessError(f"{path}: {error}") from error


def mistake_in(path: Path, problem: str, place: str, text: str | None = None) -> JiglessError:
    """Names the line of `place`, such as `.steps[2].part`, or of as much of it as the file has."""
    node, line = yaml.compose((text or read_text(path)).replace("\t", " "), _Loader), 1
    for key, index in re.findall(r"\.([^.\[]+)|\[(\d+)\]", place):
        if isinstance(node, yaml.MappingNode):
            marked, node = next((pair for pair in node.value if pair[0].value == key), (node, None))
        elif isinstance(node, yaml.SequenceNode) and index:
            marked = node = node.value[int(index)]
        else:
            break
        line = marked.start_mark.line + 1
    return JiglessError(f"{path}, line {line}: {problem}" + (f" ({place[1:]})" if place else ""))


def read_settings(path: Path, schema: type[T]) -> T:
    return parse_settings(read_text(path), schema, path)


def settings_text(settings: msgspec.Struct) -> str:
    plain = msgspec.json.decode(msgspec.json.encode(settings))
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
