"""Reads the catalogue's texts, and its pairs of texts that people compared."""

import gzip
import io
import re
import zipfile

import pandas as pd

from calibthesis._checks import check_choice
from calibthesis.data.catalogue import look_up
from calibthesis.data.fetch import fetch
from calibthesis.data.load import load_table

# Where one document of a plain text ends: at every 20th speech, or at an article's title.
_DOCUMENTS = {
    "tiny_shakespeare": r"(?:.+?(?:\n\n|\Z)){1,20}",
    "wikitext2_eval": r" = [^=\n]+ = \n.*?(?=\n = [^=\n]+ = \n|\Z)",
}


def load_documents(name: str, limit: int | None = None) -> pd.DataFrame:
    """Returns distinct documents as ``text`` and ``label``, in a fixed random order.

    A review's label is its sentiment. Other documents are each a class of their own. Of the
    reviews only IMDb's are kept, since the rest are single sentences, already cut into words.
    """
    check_choice(name, "the text", ["movie_reviews", "speeches", "translations", *_DOCUMENTS])
    if name == "movie_reviews":
        table = load_table(name)
        table = table[table.source == "imdb"]
        table = table.assign(text=table.text.str.replace(r"\s*(?:<br />\s*)+", " ", regex=True))
    else:
        texts = _read_documents(name)
        table = pd.DataFrame({"text": texts, "label": range(len(texts))})
    table = table[["text", "label"]].drop_duplicates("text")
    return table.sample(frac=1, random_state=0).iloc[:limit].reset_index(drop=True)


def load_sentences(limit: int | None = None) -> pd.DataFrame:
    """Returns the reviews of one sentence as ``text`` and ``label``, in a fixed random order."""
    table = load_table("movie_reviews")
    table = table.loc[table.source != "imdb", ["text", "label"]].drop_duplicates("text")
    return table.sample(frac=1, random_state=0).iloc[:limit].reset_index(drop=True)


def load_preferences(name: str) -> pd.DataFrame:
    """Returns ``prompt``, ``chosen`` and ``rejected``, without ties. Some of it is offensive."""
    check_choice(name, "the preferences", ["hh_harmless", "pandalm"])
    (content,) = _contents(name)
    pairs = _read_dialogues(content) if name == "hh_harmless" else _read_majority_votes(content)
    non_empty = (pairs.chosen.str.strip() != "") & (pairs.rejected.str.strip() != "")
    return pairs[non_empty & (pairs.chosen != pairs.rejected)].reset_index(drop=True)


def _contents(name: str) -> list[bytes]:
    record = look_up(name)
    return [fetch(record, file) for file in record.files]


def _read_documents(name: str) -> list[str]:
    if name == "speeches":
        return _members(name, r".*/speeches/.*\.txt")
    if name == "translations":
        return _translated(_members(name, r".*/locale/(?!en).*\.po"))
    return re.findall(_DOCUMENTS[name], b"".join(_contents(name)).decode(), re.DOTALL)


def _members(name: str, pattern: str) -> list[str]:
    """The texts in a wheel whose paths match."""
    with zipfile.ZipFile(io.BytesIO(*_contents(name))) as wheel:
        paths = sorted(path for path in wheel.namelist() if re.fullmatch(pattern, path))
        return [wheel.read(path).decode() for path in paths]


def _translated(catalogues: list[str]) -> list[str]:
    """Each gettext catalogue's translations, one to a line. Dialects' repeats are left out."""
    found = pd.Series(catalogues).str.findall(r'(?m)^msgstr\S* ((?:".*"\n)+)')
    messages = found.str[1:].explode().dropna()  # the first entry is the file's header
    messages = messages.str.replace(r'(?m)^"|"\n', "", regex=True).drop_duplicates()
    return messages.groupby(level=0).agg("\n".join).tolist()


def _read_dialogues(content: bytes) -> pd.DataFrame:
    table = pd.read_json(io.BytesIO(gzip.decompress(content)), lines=True)
    chosen, rejected = (table[side].str.rpartition("Assistant:") for side in ("chosen", "rejected"))
    pairs = {"prompt": chosen[0] + chosen[1], "chosen": chosen[2], "rejected": rejected[2]}
    return pd.DataFrame(pairs)[chosen[0] == rejected[0]]


def _read_majority_votes(content: bytes) -> pd.DataFrame:
    table = pd.read_json(io.BytesIO(content), dtype=False)
    votes = table[look_up("pandalm").targets]
    first_wins, second_wins = ((votes == side).sum(axis=1) >= 2 for side in (1, 2))
    first, second = table.response1.astype(str), table.response2.astype(str)
    pairs = {
        "prompt": table.instruction + "\n" + table.input + "\n",
        "chosen": first.where(first_wins, second),
        "rejected": second.where(first_wins, first),
    }
    return pd.DataFrame(pairs)[first_wins | second_wins]
