"""Soft mixtures of experts, the calibration of their routing, and pruning with a guarantee.

A *share* is the fraction of an input's routing weight that goes to one expert, or comes from one
token. A *rule* maps shares to a Boolean mask of the experts or tokens to keep.

Modules:

- ``_layer``: the Soft MoE layer. ``_experts``: its MLPs, as batched and grouped matrix products.
- ``_vit``: a small vision transformer built from it. ``_encoder``: the layer in a pretrained one.
- ``_selection``: the top-k, top-p and random rules, and token dropping.
- ``_models``: forward hooks that prune any classifier's layers, and batched inference.
- ``_calibration``: leave-one-out ablation, and temperature scaling of the shares.
  ``_ablation``: the same ablation for single rows and columns of the weights.
- ``_loss``: self-distillation from the full model to the pruned one.
- ``_cascade``: passes of a pruned model, each of which builds on the last.
- ``_pruner``: pruning thresholds with risk control, by Learn then Test. ``_search``: its rules.
  ``_risk``: its exact tests. ``_cost``: its count of operations. ``_storage``: its file.
"""

from calibthesis.softmoe._ablation import routing_forecast
from calibthesis.softmoe._calibration import (
    calibrate_routing,
    removal_damage,
    routing_shares,
    routing_weights,
)
from calibthesis.softmoe._cascade import PrunedOutput
from calibthesis.softmoe._encoder import insert_soft_moe, load_soft_moe
from calibthesis.softmoe._layer import SoftMoE
from calibthesis.softmoe._loss import pruning_loss
from calibthesis.softmoe._models import pruned
from calibthesis.softmoe._pruner import CalibratedPruner
from calibthesis.softmoe._selection import drop_tokens, keep_mass, keep_random, keep_top
from calibthesis.softmoe._vit import VisionTransformer, patchify

__all__ = [
    "CalibratedPruner",
    "PrunedOutput",
    "SoftMoE",
    "VisionTransformer",
    "calibrate_routing",
    "drop_tokens",
    "insert_soft_moe",
    "keep_mass",
    "keep_random",
    "keep_top",
    "load_soft_moe",
    "patchify",
    "pruned",
    "pruning_loss",
    "removal_damage",
    "routing_forecast",
    "routing_shares",
    "routing_weights",
]
