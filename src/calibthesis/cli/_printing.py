"""What the commands print: text that is safe for a terminal, JSON, and commands to paste."""

import json
import shlex
from pathlib import Path
from typing import Any

from calibthesis.reports._rendering import printable


def show(*paragraphs: object) -> None:
    print(printable("\n\n".join(filter(None, map(str, paragraphs)))))


def show_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2))


def command_line(command: str, file: Path, **options: Any) -> str:
    """Returns a line for the shell. An option that is None or an empty list is left out."""
    words = ["calibthesis", command, f"./{file}" if str(file).startswith("-") else str(file)]
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        values = [] if given is None else [*map(str, given if isinstance(given, list) else [given])]
        if any(value.startswith("-") for value in values):  # argparse would take it for a flag
            words += [f"{flag}={value}" for value in values]
        elif values:
            words += [flag, *values]
    return shlex.join(words)
