"""A model's weights and a JSON record, in one safetensors file. Reading it runs no code."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

from calibthesis._files import write_atomically
from calibthesis._training.seeding import torch_seed
from calibthesis.softmoe._encoder import add_recorded_layer

KEY, VERSION = "calibthesis.pruner", 1


def write_model(path: Path, model: nn.Module, record: dict[str, Any]) -> None:
    from safetensors.torch import save

    config: Any = getattr(model, "config", None)
    described = json.loads(config.to_json_string()) if hasattr(config, "soft_moe") else None
    record = {"version": VERSION, "config": described} | record
    weights = {  # copied, since safetensors refuses tied weights
        name: values.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, values in model.state_dict().items()
    }
    write_atomically(path, save(weights, {KEY: json.dumps(record, default=lambda v: v.item())}))


def read_model(path: Path, like: nn.Module | None) -> tuple[nn.Module, dict[str, Any]]:
    """Returns the model, in evaluation mode, and the record."""
    from safetensors import SafetensorError, safe_open
    from safetensors.torch import load

    try:
        with safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {})[KEY])
    except (SafetensorError, KeyError):
        raise ValueError(f"{path} is not a file that CalibratedPruner.save wrote") from None
    if record["version"] > VERSION:
        raise ValueError(f"{path} was saved by a later version of calibthesis; upgrade it")
    if like is None and record["config"] is None:
        raise ValueError(f"{path} holds no code, so pass a model of the same architecture as model")
    model = _build(record["config"]) if like is None else copy.deepcopy(like)
    try:
        model.load_state_dict(load(path.read_bytes()), assign=like is None)
    except RuntimeError as error:
        raise ValueError(f"model does not match the weights in {path}: {error}") from None
    return model.eval(), record


def _build(config: dict[str, Any]) -> nn.Module:
    from transformers import AutoConfig, AutoModelForSequenceClassification

    with torch_seed(0):  # so that the user's generator is left alone
        model = AutoModelForSequenceClassification.from_config(
            AutoConfig.for_model(**config), trust_remote_code=False
        )
    add_recorded_layer(model)
    return model
