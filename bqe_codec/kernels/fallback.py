"""Carrying on when a GPU runs out of memory. Integer work gives the same bytes on the CPU."""

import io
import pickle
from collections.abc import Callable
from typing import Any

from torch import Tensor


def on_cpu[Result](state: Result) -> Result:
    """A deep copy of our own objects, with each tensor on the CPU."""
    tensors: list[Tensor] = []

    class Packer(pickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if not isinstance(item, Tensor):
                return None
            tensors.append(item)
            return len(tensors) - 1

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, index: int) -> Tensor:
            return tensors[index].cpu()

    Packer(packed := io.BytesIO()).dump(state)
    copied: Result = Unpacker(io.BytesIO(packed.getvalue())).load()
    return copied


def unless_out_of_memory[Result](attempt: Callable[[], Result], otherwise: Callable[[], Result]) -> Result:
    try:
        return attempt()
    except RuntimeError as error:  # TorchScript does not pass on torch.OutOfMemoryError's type
        if not any(words in str(error) for words in ("out of memory", "ALLOC_FAILED")):
            raise
    return otherwise()


def falling_back[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function`, which must leave its arguments as they are, where its tensors lie or else on the CPU."""
    return unless_out_of_memory(lambda: function(*arguments), lambda: function(*on_cpu(arguments)))
