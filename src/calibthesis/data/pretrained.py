"""Finds pretrained models, on the Hugging Face hub or in a folder."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from calibthesis.data.fetch import DataError

UNTRAINED = "untrained"  # a tiny model of bytes with random weights, which needs no download


@dataclass(frozen=True)
class Pretrained:
    """A reference to a model, which trials load where they run. Equal ones have equal weights."""

    name: str
    revision: str  # a commit on the hub, or the digest of a folder
    library: str
    setting: str  # the chapter's parameter that named it

    def tokenizer(self) -> Any:
        return _load(self, "AutoTokenizer")

    def language_model(self, device: Any = "cpu") -> Any:
        return _load(self, "AutoModelForCausalLM").to(device)

    def classifier(self, device: Any = "cpu") -> Any:
        return _load(self, "AutoModelForSequenceClassification").to(device)

    def seq2seq_model(self, device: Any = "cpu") -> Any:
        return _load(self, "AutoModelForSeq2SeqLM").to(device)

    def text_encoder(self, device: Any = "cpu") -> Any:
        return _load(self, "AutoModel").to(device)


def find_model(source: str, setting: str = "model") -> Pretrained:
    """The model named by ``owner/name@revision``, a ``save_pretrained`` folder or ``untrained``."""
    try:
        library = version("transformers")
    except PackageNotFoundError:
        raise DataError(
            "this chapter needs transformers; install calibthesis with its extra 'language'"
        ) from None
    if source == UNTRAINED:
        return Pretrained(source, "random weights", library, setting)
    folder = Path(source).expanduser()
    if folder.is_dir():
        return Pretrained(str(folder.resolve()), _digest(folder), library, setting)
    name, _, revision = source.partition("@")
    if not revision:
        raise ValueError(f"{setting} must be a folder or owner/name@revision, not {source!r}")
    return Pretrained(name, revision, library, setting)


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, folder.iterdir())):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


@cache
def _load(model: Pretrained, class_name: str) -> Any:
    """The tokenizer, or the frozen float32 model. Each process loads it once."""
    import transformers

    if model.name == UNTRAINED:
        return _untrained(class_name)
    transformers.logging.disable_progress_bar()
    options = {} if Path(model.name).is_dir() else {"revision": model.revision}
    options |= {} if class_name == "AutoTokenizer" else {"dtype": "float32"}
    try:
        loaded = getattr(transformers, class_name).from_pretrained(model.name, **options)
    except (OSError, ValueError) as error:
        raise DataError(
            f"could not load {model.name}: {str(error).splitlines()[0].rstrip('.')}. Check the "
            f"connection to the Hugging Face hub, or pass --set {model.setting}=FOLDER, a folder "
            "that holds the model and its tokenizer. `dvc repro --keep-going` runs the chapters "
            "that need no such model."
        ) from None
    return loaded if class_name == "AutoTokenizer" else loaded.eval().requires_grad_(False)


def _untrained(class_name: str) -> Any:
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    from calibthesis._training.seeding import torch_seed

    tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    if class_name == "AutoTokenizer":
        return transformers.GPT2Tokenizer({token: i for i, token in enumerate(tokens)}, [])
    special = {f"{name}_token_id": len(tokens) - 1 for name in ("bos", "eos", "pad")}
    family = "t5" if class_name == "AutoModelForSeq2SeqLM" else "gpt2"
    size = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokens), decoder_start_token_id=0, **size, **special
    )
    with torch_seed(0):
        return getattr(transformers, class_name).from_config(config).eval().requires_grad_(False)
