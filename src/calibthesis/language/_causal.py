"""Proper losses for Hugging Face's causal language models."""

from typing import Any

import torch
from torch import Tensor, nn

from calibthesis.language._fused import linear_proper_loss
from calibthesis.language._sequences import check_no_empty_sequence
from calibthesis.scoring import ProperLoss, Shannon
from calibthesis.scoring._base import Function
from calibthesis.scoring._tensors import IGNORE_INDEX

# The endings of the names of a model's inputs that hold one entry for each token.
_PER_TOKEN = ("input_ids", "position_ids", "type_ids", "labels")


def causal_lm_loss(
    model: nn.Module,
    G: Function,
    input_ids: Tensor,
    *,
    labels: Tensor | None = None,
    num_items_in_batch: Tensor | int | None = None,
    **inputs: Any,
) -> Tensor:
    """Returns what ``model(...).loss`` would, with the score of ``G`` in place of the log score.

    The model computes everything but its logits, and :func:`linear_proper_loss` does the rest. The
    load-balancing term of a mixture of experts is added as the model adds it. Masked and
    encoder-decoder models are refused, as is one that caps or scales its logits, like Gemma 2. A
    loop calls ``causal_lm_loss(model, G, **batch).backward()``; for ``Trainer``, use
    :class:`~calibthesis.language.trainer.ProperTrainer`.

    Padding changes nothing, on either side: a token whose ``attention_mask`` is zero is never
    predicted, and takes up no position. An output layer that has hooks is run as it is, so all its
    logits are held at once.

    Arguments:
        model: A causal language model, whose ``get_output_embeddings()`` is a linear layer.
        G: A utility over its vocabulary. On a GPU, move it there once with ``G.to(device)``.
        input_ids: Tokens, shape :math:`(B, T)`.
        labels: Unshifted, as for the model, with -100 on tokens that are not to be predicted. By
            default they are ``input_ids``.
        num_items_in_batch: What to divide the sum by, when gradients are accumulated over several
            batches; by default the number of tokens predicted.
        inputs: Whatever else the model takes, such as ``attention_mask``. As for the model,
            ``shift_labels`` gives the token to predict at each position, in place of ``labels``.

    Example:
        >>> from transformers import GPT2Config, GPT2LMHeadModel
        >>> from calibthesis.language import semantic_utility
        >>> model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=12))
        >>> G = semantic_utility(model.get_input_embeddings().weight, rank=4)
        >>> causal_lm_loss(model, G, torch.tensor([[464, 2646, 373, 922]])).backward()
    """
    reduction = "mean" if num_items_in_batch is None else "sum"
    loss, outputs = _loss_and_outputs(model, G, *_batch(input_ids, labels, inputs), reduction)
    loss = loss if num_items_in_batch is None else loss / num_items_in_batch
    if getattr(outputs, "aux_loss", None) is None:
        return loss
    weight = getattr(getattr(model, "module", model), "router_aux_loss_coef", None)
    if weight is None or getattr(outputs, "z_loss", None) is not None:
        raise ValueError(f"{type(model).__name__} has auxiliary losses whose weights are unknown")
    return loss + weight * outputs.aux_loss


def causal_lm_score(
    model: nn.Module,
    input_ids: Tensor,
    *,
    labels: Tensor | None = None,
    G: Function | None = None,
    **inputs: Any,
) -> Tensor:
    """Returns each row's :func:`sequence_score`, by default its log probability, shape ``(B,)``.

    That is what :func:`dpo_loss`, :func:`simpo_loss` and :func:`kernel_score` take. Put -100 in
    ``labels`` on the prompt, to score the response alone. A row with nothing to score, as when
    truncation cut off its response, is refused. See :func:`causal_lm_loss`.

    Example:
        >>> from transformers import GPT2Config, GPT2LMHeadModel
        >>> from calibthesis.language import dpo_loss
        >>> policy, reference = (GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=12)) for _ in "ab")
        >>> pair = torch.tensor([[464, 2646, 922], [464, 2646, 2089]])  # the winner first
        >>> with torch.no_grad():
        ...     before = causal_lm_score(reference.eval(), pair)
        >>> dpo_loss(*causal_lm_score(policy, pair), *before).backward()
    """
    inputs, target = _batch(input_ids, labels, inputs)
    check_no_empty_sequence(target, IGNORE_INDEX)
    losses, _ = _loss_and_outputs(model, Shannon() if G is None else G, inputs, target, "none")
    return -losses.sum(-1)


def _batch(
    input_ids: Tensor, labels: Tensor | None, inputs: dict[str, Any]
) -> tuple[dict[str, Any], Tensor]:
    """Returns the model's inputs, and the token to predict at each position, shape (B, T)."""
    if input_ids.ndim != 2 or input_ids.shape[1] < 2:
        raise ValueError(
            f"input_ids must have shape (B, T) with T at least 2, but has {tuple(input_ids.shape)}"
        )
    if labels is not None and labels.shape != input_ids.shape:
        raise ValueError(
            f"labels must be unshifted, with the shape {tuple(input_ids.shape)} of input_ids, "
            f"but has {tuple(labels.shape)}"
        )
    labels = input_ids if labels is None else labels
    batch: dict[str, Any] = {"input_ids": input_ids, "labels": labels, "use_cache": False} | inputs
    real = torch.ones_like(input_ids, dtype=torch.bool)
    if getattr(batch.get("attention_mask"), "shape", None) == input_ids.shape:
        batch = _padded_on_the_right(batch)
        real = batch["attention_mask"] != 0
    labels = batch.pop("labels").where(real, IGNORE_INDEX)
    target = batch.pop("shift_labels", None)
    if target is None:
        target = nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORE_INDEX)
    return batch, target.where(real, IGNORE_INDEX)


def _padded_on_the_right(inputs: dict[str, Any]) -> dict[str, Any]:
    """Moves each row's padding to its end, where no causal model can see it.

    Passing ``position_ids`` would not do: some models ignore them, and some count from 2.
    """
    order = (inputs["attention_mask"] == 0).argsort(dim=-1, stable=True)
    rows = torch.arange(len(order), device=order.device)[:, None]
    return inputs | {
        name: torch.broadcast_tensors(value, order)[0][..., rows, order]
        for name, value in inputs.items()
        if value is not None and (name == "attention_mask" or name.endswith(_PER_TOKEN))
    }


def _loss_and_outputs(
    model: nn.Module, G: Function, inputs: dict[str, Any], target: Tensor, reduction: str
) -> tuple[Tensor, Any]:
    """Returns the loss and the model's outputs, whose logits may be the last position's only."""
    head = _output_layer(model)
    if (classes := getattr(G, "classes", None)) not in (None, head.out_features):
        raise ValueError(
            f"G is for {classes} tokens, but the model's output layer has {head.out_features}. "
            "That layer is often padded beyond the tokenizer; build G for model.config.vocab_size"
        )
    if _has_hooks(head):
        outputs = model(**inputs, return_dict=True)
        return ProperLoss(G, reduction=reduction)(outputs.logits, target), outputs
    hidden, outputs = _final_hidden_states(model, head, inputs)
    loss = linear_proper_loss(hidden, head.weight, target, G, bias=head.bias, reduction=reduction)
    return loss, outputs


def _has_hooks(layer: nn.Module) -> bool:
    """Returns whether calling the layer may do more to its input than apply its weight and bias."""
    hooks = layer._forward_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return bool(hooks) or "forward" in vars(layer)


def _output_layer(model: Any) -> nn.Linear:
    unwrapped = getattr(model, "module", model)
    head = getattr(unwrapped, "get_output_embeddings", lambda: None)()
    if type(head) is not nn.Linear:
        raise ValueError(
            "model must be a causal language model whose get_output_embeddings() is an nn.Linear, "
            f"but that of {type(model).__name__} is {type(head).__name__}"
        )
    encoder_decoder = getattr(getattr(unwrapped, "config", None), "is_encoder_decoder", False)
    if encoder_decoder or not getattr(unwrapped, "can_generate", lambda: True)():
        raise ValueError(
            f"model must predict each next token, but {type(unwrapped).__name__} is a masked or an "
            "encoder-decoder model; use ProperLoss(G)(logits, labels)"
        )
    return head


def _final_hidden_states(model: Any, head: nn.Linear, inputs: dict[str, Any]) -> tuple[Tensor, Any]:
    """Returns the LM head's input at every position, and the model's outputs.

    Hooks run the head on the last position only. That is enough to check that the model does not
    cap or scale the head's logits afterwards, or add something trainable that is still zero.
    """
    captured: dict[str, Tensor] = {}

    def capture_input(_: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        captured["hidden"] = arguments[0]
        return arguments[0][:, -1:]

    def capture_output(_: nn.Module, arguments: tuple[Tensor], logits: Tensor) -> Tensor:
        captured["logits"] = logits.detach().clone()
        return logits.detach()

    with head.register_forward_pre_hook(capture_input), head.register_forward_hook(capture_output):
        outputs = model(**inputs, return_dict=True)
    logits = outputs.logits
    if (
        not captured
        or logits.requires_grad
        or not torch.allclose(logits, captured["logits"].to(logits), 0, 0, equal_nan=True)
    ):
        raise ValueError(
            f"the logits of {type(model).__name__} differ from those of its output layer, so the "
            "layer and the loss cannot be fused; use ProperLoss(G)(logits[:, :-1], labels[:, 1:])"
        )
    return captured["hidden"], outputs
