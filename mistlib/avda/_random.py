"""A private stream of torch's random numbers."""

import threading
from typing import Any

import torch
from sklearn.utils import check_random_state

# Layers and users' modules draw from torch's one generator, so threads must take turns with it.
_TURN = threading.RLock()


class Stream:
    """Inside ``with``, torch draws float32 from this stream; outside, nothing has changed."""

    def __init__(self, random_state: Any, device: torch.device) -> None:
        try:
            seed = int(check_random_state(random_state).randint(2**31 - 1))
        except ValueError:
            raise ValueError(
                "random_state must be None, a whole number from 0 to 2**32 - 1 or a RandomState, "
                f"got {random_state!r}"
            ) from None
        self.generators, self.dtype = [torch.default_generator], torch.float32
        if device.type == "cuda":
            torch.cuda.init()
            index = torch.cuda.current_device() if device.index is None else device.index
            self.generators.append(torch.cuda.default_generators[index])
        self.states = [
            torch.Generator(g.device).manual_seed(seed).get_state() for g in self.generators
        ]

    def __enter__(self) -> "Stream":
        _TURN.acquire()
        self._swap()
        return self

    def __exit__(self, *error: object) -> None:
        self._swap()
        _TURN.release()

    def _swap(self) -> None:
        current = [generator.get_state() for generator in self.generators]
        for generator, state in zip(self.generators, self.states, strict=True):
            generator.set_state(state)
        self.states = current
        dtype, self.dtype = self.dtype, torch.get_default_dtype()
        torch.set_default_dtype(dtype)
