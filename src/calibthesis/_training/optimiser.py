"""AdamW for a stack of networks, from which members are dropped as they stop early."""

import torch
from torch import Tensor
from torch.optim.adam import adam


class StackedAdam:
    """AdamW by torch's fused kernel, with moment estimates that can be sliced by member.

    Adam is elementwise, so a step on the sum of the members' losses trains each independently.
    """

    def __init__(
        self, parameters: list[Tensor], learning_rate: float, weight_decay: float = 0
    ) -> None:
        self.parameters, self.learning_rate, self.weight_decay = (
            parameters,
            learning_rate,
            weight_decay,
        )
        self.exp_avgs = [torch.zeros_like(p) for p in parameters]
        self.exp_avg_sqs = [torch.zeros_like(p) for p in parameters]
        self.steps = [p.new_zeros(()) for p in parameters]

    def step(self, losses: Tensor) -> None:
        """Updates the parameters on which the losses depend."""
        grads = torch.autograd.grad(losses.sum(), self.parameters, allow_unused=True)
        used = [i for i, grad in enumerate(grads) if grad is not None]
        with torch.no_grad():
            adam(
                params=[self.parameters[i] for i in used],
                grads=[grads[i].contiguous() for i in used],
                exp_avgs=[self.exp_avgs[i] for i in used],
                exp_avg_sqs=[self.exp_avg_sqs[i] for i in used],
                max_exp_avg_sqs=[],
                state_steps=[self.steps[i] for i in used],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.learning_rate,
                weight_decay=self.weight_decay,
                decoupled_weight_decay=True,
                eps=1e-8,
                maximize=False,
            )

    def keep(self, members: list[int], parameters: list[Tensor]) -> None:
        """Keeps the state of the listed members alone, whose new tensors are ``parameters``."""
        self.parameters = parameters
        self.exp_avgs = [moment[members] for moment in self.exp_avgs]
        self.exp_avg_sqs = [moment[members] for moment in self.exp_avg_sqs]
