"""A pretended GPU for the code that measures one, and a count of the bytes that tensors take."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GB = 10**9


def pretend_gpu(monkeypatch, *, free=80, total=80, own=0, allowed=1.0, has_bfloat16=True, count=1):
    """Sizes are in GB. Like torch, it claims an emulated bfloat16 unless asked for a real one."""
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: count,
        "mem_get_info": lambda: (free * GB, total * GB),
        "memory_reserved": lambda: own * GB,
        "get_per_process_memory_fraction": lambda: allowed,
        "is_bf16_supported": lambda including_emulation=True: has_bfloat16 or including_emulation,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)


class Allocations(TorchDispatchMode):
    """`peak` is the most bytes that the tensors made within it have held at once."""

    def __init__(self):
        super().__init__()
        self._live, self.peak = {}, 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        given = _storages((arguments, options))
        for address, storage in _storages(result).items():
            if address not in given and address not in self._live:
                self._live[address] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, address)
        self.peak = max(self.peak, sum(self._live.values()))
        return result


def _storages(values):
    found = [one.untyped_storage() for one in tree_leaves(values) if isinstance(one, torch.Tensor)]
    return {one.data_ptr(): one for one in found}
