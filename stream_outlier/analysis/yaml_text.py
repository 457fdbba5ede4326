"""Writes config sections as YAML in the style of the docs: flow style where a line has room."""

import math
import re
import textwrap
from typing import Any

import yaml

WIDTH = 100
_PLAIN = re.compile(r"[\w./]([\w./ -]*\w)?", re.ASCII)
_NO_TEXT = re.compile(r"[\d_.e-]+|true|false|null|yes|no|on|off", re.IGNORECASE)


def as_yaml(sections: dict[str, Any], *, variables: bool) -> str:
    """The sections as text. Without `variables`, a `${` is escaped so that it stays literal."""
    text = "".join(f"{_block(name, value, '')}\n" for name, value in sections.items())
    return text if variables else text.replace("${", r"\x24{")


def _block(name: str, value: Any, indent: str) -> str:
    """One entry of a mapping: on one line if it fits, and otherwise with a line for each part."""
    head, inner = f"{indent}{flow(name)}:", indent + "  "
    if len(line := f"{head} {flow(value)}") <= WIDTH or not isinstance(value, list | dict):
        return line
    if isinstance(value, dict):
        return "\n".join([head, *(_block(*part, inner) for part in value.items())])
    if all(isinstance(each, str) and " " not in each for each in value):
        return textwrap.fill(
            line, WIDTH, subsequent_indent=inner, break_long_words=False, break_on_hyphens=False
        )
    return "\n".join([head, *(f"{inner}- {flow(each)}" for each in value)])


def flow(value: Any) -> str:
    """A value in YAML's flow style, with text quoted where it could be read as something else."""
    if isinstance(value, dict):
        parts = (f"{flow(name)}: {flow(part)}" for name, part in value.items())
        return f"{{{', '.join(parts)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(flow, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _PLAIN.fullmatch(value) and not _NO_TEXT.fullmatch(value):
        return value
    # Single quotes keep backslashes readable, but only double quotes let `${` be escaped.
    has_escapes = '"' in value or "\\" in value
    style = "'" if has_escapes and value.isprintable() and "${" not in value else '"'
    text: str = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=math.inf)
    return text.strip()
