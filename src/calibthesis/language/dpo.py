"""TRL's ``DPOTrainer`` under a proper score. Importing this module needs trl."""

from typing import Any

from torch import nn
from trl import DPOTrainer

from calibthesis.language._preferences import Symmetric, preference_loss
from calibthesis.scoring._base import Function
from calibthesis.scoring._tensors import IGNORE_INDEX

__all__ = ["ProperDPOTrainer"]

# The options that change TRL's loss, at the values that give plain DPO.
_PLAIN = {
    "loss_type": ["sigmoid"],
    "loss_weights": None,
    "f_divergence_type": "reverse_kl",
    "label_smoothing": 0,
    "ld_alpha": None,
    "use_weighting": False,
}


class ProperDPOTrainer(DPOTrainer):
    """Trains on :func:`~calibthesis.language.preference_loss` of DPO's margin.

    It takes ``DPOTrainer``'s arguments and a binary utility ``G``, such as a
    :class:`~calibthesis.language.BetaMixture`. With :class:`~calibthesis.scoring.Shannon` it trains
    as ``DPOTrainer`` does. Of TRL's metrics it logs ``rewards/margins`` and ``rewards/accuracies``.
    Options that choose another loss, such as ``loss_type``, are refused.
    """

    def __init__(self, *arguments: Any, G: Function, **options: Any) -> None:
        utility = Symmetric(G)
        super().__init__(*arguments, **options)
        changed = [name for name, plain in _PLAIN.items() if getattr(self.args, name) != plain]
        if changed:
            raise ValueError(f"ProperDPOTrainer takes no {' and no '.join(changed)}")
        self.G = utility.G.to(self.args.device)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        """Returns the loss of a batch of pairs, and the model's outputs if they are asked for."""
        batch = {name: value for name, value in inputs.items() if not name.startswith("ref_")}
        labels = batch["input_ids"].masked_fill(batch.pop("completion_mask") == 0, IGNORE_INDEX)
        if self.aux_loss_enabled:
            batch["output_router_logits"] = True
        outputs = model(**batch, labels=labels, use_cache=False, fused_lm_head=True)
        chosen, rejected = outputs.log_probs.sum(-1).chunk(2)
        if self.precompute_ref_logps:
            reference = inputs["ref_chosen_logps"], inputs["ref_rejected_logps"]
        else:
            # With an adapter there is no second model, and TRL turns the adapter off instead.
            frozen = self.model if self.ref_model is None else self.ref_model
            reference = self.compute_ref_log_probs(frozen, inputs)
        margin = self.beta * ((chosen - reference[0]) - (rejected - reference[1]))
        loss = preference_loss(margin, self.G)
        if self.aux_loss_enabled:
            loss = loss + self.router_aux_loss_coef * outputs.aux_loss
        margins = self.accelerator.gather(margin.detach())
        metrics = self._metrics["train" if model.training else "eval"]
        metrics["rewards/margins"].append(margins.mean().item())
        metrics["rewards/accuracies"].append((margins > 0).float().mean().item())
        return (loss, model(**batch, use_cache=False)) if return_outputs else loss
