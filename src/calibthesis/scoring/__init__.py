"""Proper scoring rules from convex utilities, and learning one for a task.

Scores are rewards, and losses are their negatives. Equation numbers are the thesis proposal's. A
*utility* is the convex function G of the Savage representation: a negative generalised entropy.

Modules:

- ``_base``: the base classes, sums of utilities, and the Savage representation.
- ``_entropies``, ``_quadratic``, ``_powers``, ``_decision``, ``_icnn``: the families of utilities.
- ``_loss``: a score as a torch loss. ``_moments``: its fused softmax, with custom derivatives.
- ``_fit``, ``_learn``, ``_hypergradient``: bilevel optimisation of a utility; the inner problem,
  the outer loop, and implicit differentiation. ``_tune``: a search for the weights of a sum.
- ``_counterexample``: random search for a violation of propriety.
- ``_tensors``: input validation and numerical helpers.
"""

from calibthesis.scoring._base import ConvexSum, MomentUtility, Utility, savage_score
from calibthesis.scoring._counterexample import Counterexample, find_counterexample
from calibthesis.scoring._decision import DecisionUtility
from calibthesis.scoring._entropies import MatrixEntropy, Shannon, WeightedEntropy
from calibthesis.scoring._fit import fit_classifier
from calibthesis.scoring._icnn import ICNN
from calibthesis.scoring._learn import learn_utility
from calibthesis.scoring._loss import ProperLoss
from calibthesis.scoring._powers import PseudoSpherical, Tsallis
from calibthesis.scoring._quadratic import Brier, Quadratic, Spherical
from calibthesis.scoring._tune import tune_weights

__all__ = [
    "ICNN",
    "Brier",
    "ConvexSum",
    "Counterexample",
    "DecisionUtility",
    "MatrixEntropy",
    "MomentUtility",
    "ProperLoss",
    "PseudoSpherical",
    "Quadratic",
    "Shannon",
    "Spherical",
    "Tsallis",
    "Utility",
    "WeightedEntropy",
    "find_counterexample",
    "fit_classifier",
    "learn_utility",
    "savage_score",
    "tune_weights",
]
