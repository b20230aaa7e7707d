"""Proper scores for language models: of the next token, of sentences, and of preferences.

Only ``language.trainer`` imports transformers, and only ``language.dpo`` imports trl. Nothing is
ever as large as the vocabulary squared.

Modules:

- ``_weights``, ``_semantic``: utilities over a vocabulary, from token counts and from embeddings.
- ``_corpus``, ``_partitions``: utilities from a text's clusters of tokens, and bins of numbers.
- ``_fused``: the output layer fused with the loss, in chunks that bound memory.
- ``_causal``, ``trainer``: that loss for Hugging Face's causal models, and for its ``Trainer``.
- ``_sequences``: scores of whole sequences, summed over tokens or by a kernel.
- ``_preferences``: Bradley–Terry losses under any proper score, including DPO and SimPO.
- ``dpo``: that loss in TRL's ``DPOTrainer``.
"""

from calibthesis.language._causal import causal_lm_loss, causal_lm_score
from calibthesis.language._corpus import corpus_utility, corpus_vectors
from calibthesis.language._fused import linear_proper_loss
from calibthesis.language._partitions import ordinal_utility
from calibthesis.language._preferences import (
    BetaMixture,
    Symmetric,
    dpo_loss,
    learn_preference_utility,
    preference_loss,
    simpo_loss,
)
from calibthesis.language._semantic import (
    ClusterEntropy,
    cluster_utility,
    convex_network_utility,
    principal_directions,
    semantic_utility,
)
from calibthesis.language._sequences import SequenceKernel, kernel_score, sequence_score
from calibthesis.language._weights import (
    GroupedEntropy,
    frequency_bands,
    frequency_weights,
    information_weights,
)

__all__ = [
    "BetaMixture",
    "ClusterEntropy",
    "GroupedEntropy",
    "SequenceKernel",
    "Symmetric",
    "causal_lm_loss",
    "causal_lm_score",
    "cluster_utility",
    "convex_network_utility",
    "corpus_utility",
    "corpus_vectors",
    "dpo_loss",
    "frequency_bands",
    "frequency_weights",
    "information_weights",
    "kernel_score",
    "learn_preference_utility",
    "linear_proper_loss",
    "ordinal_utility",
    "preference_loss",
    "principal_directions",
    "semantic_utility",
    "sequence_score",
    "simpo_loss",
]
