"""Hugging Face's ``Trainer`` under a proper score. Importing this module needs transformers."""

from typing import Any

from torch import nn
from transformers import Trainer

from calibthesis.language._causal import causal_lm_loss
from calibthesis.scoring._base import Function, as_utility

__all__ = ["ProperTrainer"]


class ProperTrainer(Trainer):
    """Trains a causal language model on :func:`~calibthesis.language.causal_lm_loss`.

    It takes ``Trainer``'s arguments and the utility ``G``, and runs on one device. With
    :class:`~calibthesis.scoring.Shannon` it trains as ``Trainer`` does. Training never holds all
    the logits; evaluation does, in a second pass, for ``predict`` and ``compute_metrics``.

    Label smoothing is refused, since it makes any score improper, and so is ``compute_loss_func``.

    Example:
        >>> import tempfile
        >>> from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments
        >>> from calibthesis.scoring import Brier
        >>> model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=12))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     trainer = ProperTrainer(model, TrainingArguments(folder), G=Brier())
    """

    def __init__(self, *arguments: Any, G: Function, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.args.label_smoothing_factor or self.compute_loss_func:
            raise ValueError(
                "ProperTrainer's loss is the score of G, so it takes no label_smoothing_factor "
                "and no compute_loss_func"
            )
        if self.args.world_size > 1 or self.args.n_gpu > 1:
            raise ValueError("ProperTrainer runs on one device; set CUDA_VISIBLE_DEVICES")
        self.G = as_utility(G).to(self.args.device)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        """Returns the loss of a batch, and the model's outputs if they are asked for."""
        loss = causal_lm_loss(model, self.G, **inputs, num_items_in_batch=num_items_in_batch)
        if not return_outputs:
            return loss
        return loss, model(**{k: v for k, v in inputs.items() if not k.endswith("labels")})
