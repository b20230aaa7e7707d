"""Renders a report as text, as JSON or as HTML.

``templates/sentences.txt`` has a macro for each thing that a report says. Its output is plain text,
which the terminal prints and the page escapes, so the two say the same.
"""

import math
import re
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

SCORES = {
    "check_score": "check score",
    "weighted_interval_score": "weighted interval score",
    "interval_score": "interval score",
    "crps": "CRPS",
    "energy_score": "energy score",
    "variogram_score": "variogram score",
    "brier_score": "Brier score",
    "log_score": "log score",
}
_TOPICS = "Calibration", "Coverage", "Classes", "Scores", "Worst group", "Over time", "Crossed rows"


def say(macro: str, *arguments: Any) -> list[str]:
    """Returns the paragraphs that a macro of ``sentences.txt`` writes, each as one line."""
    text = getattr(_environment().get_template("sentences.txt").module, macro)(*arguments)
    return [" ".join(part.split()) for part in re.split(r"\n\s*\n", text) if part.strip()]


def sentence(macro: str, *arguments: Any) -> str:
    return " ".join(say(macro, *arguments))


def topics(found: Any, advice: Any = None) -> dict[str, list[str]]:
    """Returns the lines on each topic of some findings. A topic's macro has its name."""
    lines = {topic: say(topic.lower().replace(" ", "_"), found) for topic in _TOPICS}
    lines["Recalibration"] = say("recalibration", advice) if advice else []
    return {topic: said for topic, said in lines.items() if said}


def describe(found: Any, advice: Any = None) -> str:
    """Returns the findings of one target as text."""
    return render("findings.txt", found=found, topics=topics(found, advice))


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context).strip()


def printable(text: str) -> str:
    """Returns the text without the control characters that users' labels may hold."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def as_json(value: Any) -> Any:
    """Returns plain lists, dicts and numbers, with None for what is not finite."""
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value:.{digits}g}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _share(value: float, digits: int = 1) -> str:
    return f"{value:.{digits}%}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("calibthesis.reports"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "count": "{:,.0f}".format,
        "share": _share,
        "level": lambda value: f"{100 * value:g}%",
        "p": lambda value: "p < 0.001" if value < 0.001 else f"p = {value:.2g}",
        "capital": capital,
    }
    environment.tests |= {"nan": math.isnan, "finite": math.isfinite}
    environment.globals |= {"say": say, "SCORES": SCORES, "version": version("calibthesis")}
    return environment
