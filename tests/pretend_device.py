"""A second device on any machine: its tensors live on the CPU, but keep the rules that a GPU's do."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("meta")
MAY_MIX = "copy_", "_has_compatible_shallow_copy_type", "__set__"
CPU_ONLY = "numpy", "__array__", "__reduce_ex__"


def _memory(tensor):
    tensor = torch.func.debug_unwrap(tensor)
    return (tensor.values() if tensor.is_sparse_csr else tensor).untyped_storage()


def is_away(tensor):
    return getattr(_memory(tensor), "is_away", False)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _mark(result, away):
    for tensor in _tensors(result):
        _memory(tensor).is_away = away
    return result


class PretendDevice(TorchFunctionMode):
    """Raises where tensors of the two devices meet, or where one that is away is read by numpy or pickled."""

    n_calls = 0  # that had their inputs away

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            result, away, name = function(*args), is_away(args[0]), function.__self__.__name__
            return {"device": DEVICE, "is_cpu": False}.get(name, _mark(result, True)) if away else result
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._move(args[0], *(args[1:] if name == "to" else ["cpu"]), **kwargs)
        if kwargs.get("device") is not None:
            away = torch.device(kwargs.pop("device")) == DEVICE
            made = function(*args, **kwargs)
            return _mark(made if made.is_sparse_csr or is_away(made) == away else made.clone(), away)
        inputs = _tensors((args, kwargs))
        if name in ("__getitem__", "__setitem__") and is_away(args[0]):  # positions may come from the CPU
            inputs = _tensors((args[0], args[2:]))
        away = any(map(is_away, inputs))
        self.n_calls += away
        if away and name in CPU_ONLY:
            raise TypeError(f"{name} needs a tensor on the CPU.")
        if away and name not in MAY_MIX and any(tensor.ndim and not is_away(tensor) for tensor in inputs):
            raise RuntimeError(f"{name} got tensors on two devices.")
        result = function(*args, **kwargs)
        return _mark(result, True) if away and name not in MAY_MIX else result

    @staticmethod
    def _move(tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        like = _tensors(args)
        away = is_away(like[0]) if like else is_away(tensor) if device is None else device == DEVICE
        return _mark(tensor.to(dtype or tensor.dtype, copy=copy or away != is_away(tensor)), away)
