"""Soft mixtures of experts, the calibration of their routing, and pruning with a guarantee.

A *share* is the fraction of an input's routing weight that goes to one expert, or comes from one
token. A *rule* maps shares to a Boolean mask of the experts or tokens to keep.

Modules:

- ``_layer``: the Soft MoE layer. ``_experts``: its MLPs, as batched and grouped matrix products.
- ``_vit``: a small vision transformer built from it.
- ``_selection``: the top-k, top-p and random rules, and token dropping.
- ``_models``: forward hooks that prune any classifier's layers, and batched inference.
- ``_calibration``: leave-one-out ablation, and temperature scaling of the shares.
- ``_loss``: self-distillation from the full model to the pruned one.
- ``_pruner``: pruning thresholds with risk control, by Learn then Test.
"""

from calibthesis.softmoe._calibration import (
    calibrate_routing,
    removal_damage,
    routing_shares,
    routing_weights,
)
from calibthesis.softmoe._layer import SoftMoE
from calibthesis.softmoe._loss import pruning_loss
from calibthesis.softmoe._models import pruned
from calibthesis.softmoe._pruner import CalibratedPruner, PrunedOutput
from calibthesis.softmoe._selection import drop_tokens, keep_mass, keep_random, keep_top
from calibthesis.softmoe._vit import VisionTransformer, patchify

__all__ = [
    "CalibratedPruner",
    "PrunedOutput",
    "SoftMoE",
    "VisionTransformer",
    "calibrate_routing",
    "drop_tokens",
    "keep_mass",
    "keep_random",
    "keep_top",
    "patchify",
    "pruned",
    "pruning_loss",
    "removal_damage",
    "routing_shares",
    "routing_weights",
]
