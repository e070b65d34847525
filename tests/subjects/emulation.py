"""Accelerators, as far as a CPU can stand in for them."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CPU = torch.device("cpu")
_PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "addmm", "baddbmm", "linear"}
_PRODUCTS |= {"einsum", "scaled_dot_product_attention", "addmm_"}


class TensorFloat32(TorchFunctionMode):
    """Rounds the factors of float32 products to 10 bits, whenever a GPU would."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_product = getattr(function, "__name__", "") in _PRODUCTS
        if is_product and torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = tree_map(_rounded, args)
        return function(*args, **kwargs or {})


def _rounded(value):
    if not isinstance(value, Tensor) or value.dtype != torch.float32:
        return value
    mantissa, exponent = torch.frexp(value.detach())
    return value + (torch.ldexp((mantissa * 2048).round() / 2048, exponent) - value.detach())


class Devices(TorchFunctionMode):
    """Tensors stay on the CPU, and carry the name of the device that they would be on.

    As on real devices, an operation refuses tensors from two of them, numpy takes only the CPU's,
    a CPU generator fills only CPU tensors, and mps has no float64.
    """

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and (attribute := function.__self__.__name__) in _ATTRIBUTES:
            return _ATTRIBUTES[attribute](_place(args[0]))
        if name == "__set__" and function.__self__.__name__ == "data":
            args[0].place = _place(args[1])
            return function(*args)
        if name in ("_parse_to", "device", "_has_compatible_shallow_copy_type"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "type_as"):
            return _moved(function, name, args, kwargs)
        place = _common_place(name, args, kwargs)
        if kwargs.get("device") is not None:
            place, kwargs["device"] = _named(kwargs["device"]), CPU
        if place.type in ("cuda", "mps") and (
            name in ("numpy", "__array__") or kwargs.get("generator")
        ):
            raise TypeError(f"{name} cannot take a tensor on {place} and something on the CPU")
        returned = function(*args, **kwargs)
        if name in ("tensor", "as_tensor") and returned is args[0] and place != _place(args[0]):
            returned = returned.clone()
        for tensor in _tensors(returned):
            _put(tensor, place)
        return returned


_ATTRIBUTES = {
    "device": lambda place: place,
    "is_cpu": lambda place: place == CPU,
}


def _place(tensor):
    return getattr(tensor, "place", CPU)


def _named(device):
    device = torch.device(device)
    return (
        device if device.type in ("cpu", "meta") else torch.device(device.type, device.index or 0)
    )


def _put(tensor, place):
    if place.type == "mps" and tensor.dtype == torch.float64:
        raise TypeError("mps has no float64")
    tensor.place = place
    return tensor


def _tensors(values):
    values = tuple(values) if isinstance(values, tuple) else values  # torch's named tuples too
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _common_place(name, args, kwargs):
    if name in ("copy_", "__deepcopy__"):
        return _place(args[0])
    tensors = _tensors((args, kwargs))
    if name in ("__getitem__", "__setitem__"):  # an index may be on the CPU, and a value anywhere
        tensors = [args[0], *(index for index in _tensors(args[1]) if _place(index) != CPU)]
    places = {_place(tensor) for tensor in tensors if tensor.ndim or _place(tensor) != CPU}
    if len(places) > 1:
        raise RuntimeError(f"{name} was given tensors on {' and '.join(sorted(map(str, places)))}")
    return next(iter(places), CPU)


def _moved(function, name, args, kwargs):
    tensor, *rest = args
    place = CPU if name == "cpu" else _place(tensor)
    for index, value in enumerate(rest):
        if isinstance(value, Tensor):
            place = _place(value)
        elif isinstance(value, str | torch.device):
            place, rest[index] = _named(value), CPU
    if kwargs.get("device") is not None:
        place, kwargs["device"] = _named(kwargs["device"]), CPU
    moved = function(tensor, *rest, **kwargs)
    return _put(moved.clone() if moved is tensor and place != _place(tensor) else moved, place)
