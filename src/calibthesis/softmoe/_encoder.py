"""A Soft MoE layer inside a pretrained Hugging Face encoder. transformers is imported on use."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from calibthesis._checks import as_count
from calibthesis._random import Seed
from calibthesis.softmoe._layer import SoftMoE
from calibthesis.softmoe._selection import Select, check_booleans, drop_tokens

# The attribute that holds each architecture's stack of layers. In all of these, positions enter
# only through the embeddings and the head reads only the first token, so the others may leave.
STACKS = {
    "bert": "encoder",
    "camembert": "encoder",
    "distilbert": "transformer",
    "electra": "encoder",
    "ernie": "encoder",
    "roberta": "encoder",
    "xlm-roberta": "encoder",
}
VERSION = 1  # of the record "soft_moe" in a model's configuration


def insert_soft_moe(
    model: nn.Module,
    *,
    after: int = 1,
    num_experts: int = 16,
    hidden_dim: int | None = None,
    random_state: Seed = 0,
) -> Any:
    r"""Returns a copy of a Hugging Face classifier, with a :class:`SoftMoE` early in its encoder.

    .. math:: X \leftarrow X + \operatorname{sMoE}(X)

    The experts' outputs start at zero, so the logits are unchanged until it is trained. Under
    :func:`pruned`, only the tokens that a rule keeps go on to the later layers. The first token,
    which the classifier reads, is given the greatest share and always stays. Train with
    :func:`pruning_loss`, which teaches the router which tokens matter.

    Arguments:
        model: From ``AutoModelForSequenceClassification``: a BERT, CamemBERT, DistilBERT, ELECTRA,
            ERNIE, RoBERTa or XLM-RoBERTa.
        after: The number of encoder layers that come first, and see every token.
        num_experts: As in :class:`SoftMoE`.
        hidden_dim: Each expert's hidden width; by default a quarter of the model's width.
        random_state: Seeds the new weights.

    Example:
        >>> from transformers import BertConfig, BertForSequenceClassification
        >>> bert = BertForSequenceClassification(BertConfig(hidden_size=12, num_hidden_layers=2))
        >>> model, ids = insert_soft_moe(bert.eval()), torch.tensor([[101, 2204, 2143, 102]])
        >>> torch.equal(model(ids).logits, bert(ids).logits)
        True
    """
    _check_architecture(model)
    if hasattr(model.config, "soft_moe"):
        raise ValueError(
            "model was already given a Soft MoE layer; to read one that was saved, use "
            "load_soft_moe, since from_pretrained leaves the layer out"
        )
    copied: Any = copy.deepcopy(model)
    width = copied.config.hidden_size
    copied.config.soft_moe = {
        "version": VERSION,
        "after": as_count(after, "after", 0),
        "num_experts": as_count(num_experts, "num_experts"),
        "hidden_dim": as_count(
            max(width // 4, 1) if hidden_dim is None else hidden_dim, "hidden_dim"
        ),
    }
    add_recorded_layer(copied, random_state)
    return copied


def load_soft_moe(folder: str | Path) -> Any:
    """Returns a model from :func:`insert_soft_moe` that ``save_pretrained`` or ``Trainer`` saved.

    Hugging Face's own ``from_pretrained`` would leave out the Soft MoE layer.
    """
    from safetensors import safe_open
    from transformers import AutoModelForSequenceClassification, logging

    weights: dict[str, Tensor] = {}
    for path in Path(folder).glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            names = [name for name in file.offset_keys() if ".soft_moe." in name]
            weights |= {name.partition(".soft_moe.")[2]: file.get_tensor(name) for name in names}
    if not weights:
        raise ValueError(f"folder must hold a saved model with a Soft MoE layer; {folder} has none")
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # or it reports the layer's weights as unexpected
    try:
        model = AutoModelForSequenceClassification.from_pretrained(folder)
    finally:
        logging.set_verbosity(verbosity)
    add_recorded_layer(model).load_state_dict(weights)
    return model


def add_recorded_layer(model: Any, random_state: Seed = 0) -> SoftMoE:
    """Returns the untrained layer that the model's configuration records, now put in the model."""
    config, record = model.config, model.config.soft_moe
    if record["version"] > VERSION:
        raise ValueError("the model was saved by a later version of calibthesis; upgrade it")
    stack = getattr(model.base_model, STACKS[config.model_type])
    if record["after"] >= len(stack.layer):
        raise ValueError(
            f"after is {record['after']}, but must leave one of the model's {len(stack.layer)} "
            "layers to follow"
        )
    sizes = config.hidden_size, record["num_experts"], 1, record["hidden_dim"]
    layer = SoftMoE(*sizes, normalize=False, random_state=random_state)
    with torch.no_grad():
        layer.phi.mul_(0.1)  # so that fine-tuning's small steps soon outweigh the random start
        for name, weight in layer.experts.named_parameters():
            if name.endswith("_out"):
                weight.zero_()
    layer.to(model.device, model.dtype).train(model.training)
    encoder = Encoder(config, stack.layer, layer, record["after"])
    encoder.training = model.training
    setattr(model.base_model, STACKS[config.model_type], encoder)
    return layer


class Encoder(nn.Module):
    """Takes the place of an encoder's stack of layers, whose weights keep their names."""

    def __init__(self, config: Any, layers: nn.ModuleList, soft_moe: SoftMoE, after: int) -> None:
        super().__init__()
        self.config, self.layer, self.soft_moe, self.after = config, layers, soft_moe, after

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        *,
        tokens: Select | None = None,
        earlier: dict[str, Tensor] | None = None,
        **options: Any,
    ) -> Any:
        """Returns the last hidden states of the tokens that the rule ``tokens`` keeps.

        ``earlier`` holds the work before tokens leave, from one pass of a cascade to the next.
        """
        from transformers.masking_utils import create_bidirectional_mask
        from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

        layers, mask = list(self.layer), _real_tokens(attention_mask, len(hidden_states))
        if earlier and same_input(earlier["input"], hidden_states):
            routed, x = earlier["routed"], earlier["output"]
        else:
            routed = hidden_states
            for layer in layers[: self.after]:
                routed = layer(routed, attention_mask, **options)
            x = routed + self.soft_moe(routed, mask)
            if earlier is not None:
                earlier.update(input=hidden_states, routed=routed, output=x)
        if tokens is not None:
            x, mask = drop_tokens(x, self._keep(routed, mask, tokens))
            attention_mask = create_bidirectional_mask(self.config, x, mask)
            options.pop("position_ids", None)
        for layer in layers[self.after :]:
            x = layer(x, attention_mask, **options)
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=x)

    def _keep(self, x: Tensor, mask: Tensor | None, rule: Select) -> Tensor:
        if mask is not None and not mask[:, 0].all():
            raise ValueError("the classifier reads the first token, so pad on the right")
        shares = self.soft_moe.shares(x, mask, of="tokens")
        shares[:, 0] = 0
        shares[:, 0] = 1.01 * shares.amax(1) + 1e-30
        keep = rule(shares / shares.sum(1, keepdim=True))
        check_booleans(keep, "what select returns", x.shape[:2])
        keep = keep | (torch.arange(x.shape[1], device=x.device) == 0)
        return keep if mask is None else keep & mask


def inserted_encoder(model: nn.Module) -> Encoder | None:
    return next((module for module in model.modules() if isinstance(module, Encoder)), None)


def same_input(earlier: Tensor, x: Tensor) -> bool:
    """Returns whether two are equal, but for the rounding that another batch size brings."""
    return earlier.shape == x.shape and bool((earlier - x).abs().max() <= 1e-5 * x.abs().max())


def _real_tokens(attention_mask: Any, rows: int) -> Tensor | None:
    """Returns which tokens are not padding, from a mask as it was prepared for attention."""
    if attention_mask is None:
        return None
    if not isinstance(attention_mask, Tensor):
        raise ValueError(
            "a Soft MoE layer cannot read flex attention's mask; use 'sdpa' or 'eager'"
        )
    if attention_mask.ndim == 2:
        return attention_mask.bool()
    keys = attention_mask[:, 0, 0].expand(rows, -1)
    return keys == 0 if keys.is_floating_point() else keys.bool()


def _check_architecture(model: Any) -> None:
    config, name = getattr(model, "config", None), type(model).__name__
    if getattr(config, "model_type", None) not in STACKS:
        raise ValueError(
            f"model must be a Hugging Face encoder of type {', '.join(STACKS)}; "
            f"{name} is not supported"
        )
    if not any(kind.__name__.endswith("ForSequenceClassification") for kind in type(model).mro()):
        raise ValueError(
            f"model must classify whole sequences, since tokens are dropped, so {name} is not "
            "supported; load it with AutoModelForSequenceClassification"
        )
    if getattr(config, "is_decoder", False):
        raise ValueError("a Soft MoE layer is not causal, so a decoder is not supported")
