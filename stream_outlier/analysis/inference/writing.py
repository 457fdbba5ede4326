"""A draft in words: as a few lines for the terminal, and as a commented config."""

import math
import re
import textwrap
from typing import Any

import yaml

from stream_outlier.analysis.inference.choices import Choice, listed
from stream_outlier.render.text import printable

_WIDTH = 100
_PLAIN = re.compile(r"[\w./]([\w./ -]*\w)?", re.ASCII)
_NO_TEXT = re.compile(r"[\d_.e-]+|true|false|null|yes|no|on|off", re.IGNORECASE)


def describe_choices(choices: dict[str, Choice]) -> str:
    lines = []
    for section, (value, reason) in choices.items():
        if section == "source":
            lines.append(f"{'format':<11}{reason}")
        elif reason:
            lines.append(f"{section:<11}{_brief(value)} - {reason}")
    return "\n".join(map(printable, lines))


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return listed([each if isinstance(each, str) else _title(each) for each in value])
    return _flow(value) if value else "none"


def _title(feature: dict[str, Any]) -> str:
    steps = [f"{step} of " for step in feature.get("transforms", ())]
    return str(feature.get("name") or "".join(steps) + feature["field"])


def config_text(heading: str, choices: dict[str, Choice]) -> str:
    blocks = [_comment(heading)]
    for section, (value, reason) in choices.items():
        if not value:
            blocks += [_comment(f"No {section}: {reason}.")] if reason else []
        elif reason in ("", "as given"):
            blocks.append(_block(section, value, ""))
        else:
            blocks.append(f"{_comment(f'{section}: {reason}.')}\n{_block(section, value, '')}")
    return "\n\n".join(blocks) + "\n"


def _comment(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH, initial_indent="# ", subsequent_indent="# ")


def _block(name: str, value: Any, indent: str) -> str:
    """On one line if it fits, and otherwise with a line for each part."""
    head, inner = f"{indent}{_flow(name)}:", indent + "  "
    if len(line := f"{head} {_flow(value)}") <= _WIDTH or not isinstance(value, list | dict):
        return line
    if isinstance(value, dict):
        return "\n".join([head, *(_block(*part, inner) for part in value.items())])
    if all(isinstance(each, str) and " " not in each for each in value):
        return textwrap.fill(
            line, _WIDTH, subsequent_indent=inner, break_long_words=False, break_on_hyphens=False
        )
    return "\n".join([head, *(f"{inner}- {_flow(each)}" for each in value)])


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        parts = (f"{_flow(name)}: {_flow(part)}" for name, part in value.items())
        return f"{{{', '.join(parts)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _PLAIN.fullmatch(value) and not _NO_TEXT.fullmatch(value):
        return value
    has_escapes = '"' in value or "\\" in value
    style = "'" if has_escapes and value.isprintable() and "${" not in value else '"'
    text: str = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=math.inf)
    # Written as an escape, the dollar cannot begin an environment variable.
    return text.strip().replace("${", r"\x24{")
