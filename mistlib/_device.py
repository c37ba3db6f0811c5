"""From a device's name to a device that exists."""

import torch


def resolve_device(name: str | torch.device | None = "auto") -> torch.device:
    """Return the device called `name`; ``"auto"`` is CUDA where there is one, else the CPU."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda', got {name!r}") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise RuntimeError(
            f"device {str(name)!r} was asked for, but PyTorch finds no such CUDA GPU here; "
            "use device 'cpu'"
        )
    if device.type not in ("cpu", "cuda"):
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError):  # each backend has its own way
            raise RuntimeError(
                f"device {str(name)!r} was asked for, but PyTorch cannot use it here; "
                "use device 'cpu'"
            ) from None
    return device
