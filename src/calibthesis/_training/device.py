"""The choice between the CPU and a GPU."""

import warnings
from functools import cache

import torch


def resolve_device(device: str | torch.device) -> torch.device:
    """Returns the checked device. ``"auto"`` is CUDA if this torch can use it, or else the CPU."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and _cuda_works() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda", "meta"):  # mps has no float64
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda[:N]', not {device!r}")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device is {device!r}, but torch finds {torch.cuda.device_count()} CUDA devices; "
            "use 'auto' or 'cpu'"
        )
    return chosen


def readable(tensor: torch.Tensor) -> bool:
    """Returns whether Python may branch on a tensor's values: not on meta, nor while compiling."""
    return not (tensor.is_meta or torch.compiler.is_compiling())


@cache
def _cuda_works() -> bool:
    """Returns whether a kernel runs. Torch calls a GPU available even with no kernels for it."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        # A full GPU may be free a moment later, so that answer must not be cached. With no room
        # even for a CUDA context, the error is not an OutOfMemoryError, and only its text tells.
        if isinstance(error, torch.OutOfMemoryError) or "out of memory" in cause:
            raise torch.OutOfMemoryError(
                f"the GPU is out of memory; free some, or set device to 'cpu' ({cause})"
            ) from error
        warnings.warn(f"this torch cannot use the GPU, so the CPU is used: {cause}", stacklevel=3)
        return False
    return True
