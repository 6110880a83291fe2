"""Steps of PyTorch's fused Adam, without `torch.optim.Adam`.

That class imports PyTorch's compiler, which takes longer than a small recovery does.
"""

from __future__ import annotations

from collections.abc import Sequence

from orbitalc.frontend.torch_extra import needs_train_extra

with needs_train_extra():
    import torch
    from torch import Tensor
    from torch.optim.adam import adam


class Adam:
    def __init__(self, parameters: Sequence[Tensor], epsilon: float) -> None:
        self._epsilon = epsilon
        # The means of each gradient and of its square, and the count of steps.
        self._state = {
            x: (torch.zeros_like(x), torch.zeros_like(x), x.new_zeros((), dtype=torch.float32))
            for x in parameters
        }

    def step(self, rate: float) -> None:
        """Moves the parameters that have a gradient, and clears it."""
        gradients = {x: x.grad for x in self._state if x.grad is not None}
        means, squares, steps = ([self._state[x][at] for x in gradients] for at in range(3))
        with torch.no_grad():
            adam(
                list(gradients),
                list(gradients.values()),
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=0,
                eps=self._epsilon,
                maximize=False,
            )
        for parameter in gradients:
            parameter.grad = None
