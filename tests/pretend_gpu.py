"""A second device that computes on the CPU, and refuses what CUDA refuses.

Importing this registers the device for good, so do it in a process of its own.
"""

import copy
from functools import partial

import torch
from torch import Tensor
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
torch.pretend.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
# The device draws from the CPU's random numbers, so both give the same figures.
torch.pretend.get_rng_state = lambda device: None
torch.pretend.set_rng_state = lambda state, device: None
# A parameter stays the same object when its module moves, as it does on CUDA.
torch.__future__.set_swap_module_params_on_conversion(True)

DEVICE, CPU = torch.device("pretend", 0), torch.device("cpu")
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
PRODUCTS = {aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.addmv, aten.baddbmm}
# Beside the pointwise operations, these take a CPU tensor of no dimensions as a number.
TAKE_NUMBERS = {aten.fill_, aten.masked_fill_, aten.index_fill_, aten.index_fill, *INDEXING}


class OnDevice(Tensor):
    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        self = Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **kwargs or {})

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __format__(self, spec):
        return format(self.held, spec)

    def __deepcopy__(self, memo):
        twin = OnDevice(copy.deepcopy(self.held, memo)).requires_grad_(self.requires_grad)
        vars(twin).update(vars(self) | vars(twin))
        return twin

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def untyped_storage(self):
        return self.held.untyped_storage()

    def tolist(self):
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            refuse("numpy() needs a tensor on the CPU")
        return self.held.numpy().copy()


def refuse(why):
    raise RuntimeError(f"CUDA would refuse this: {why}.")


def _run(op, *args, **kwargs):
    given, kind = [], op.overloadpacket
    plain = _unwrapped(args, given)
    named = {key: CPU if key == "device" else _unwrapped(x, given) for key, x in kwargs.items()}
    on_cpu = [x for x in given if type(x) is not OnDevice]
    if on_cpu and kind is not aten.copy_:
        _check_mixed(op, args, kwargs, on_cpu)
    if kwargs.get("generator") is not None:
        refuse(f"{op} has a generator of the CPU")
    if kind in PRODUCTS and not args[0].is_floating_point():
        refuse(f"{op} multiplies matrices of integers")
    result = op(*plain, **named)
    if kwargs.get("device") == CPU:
        return result
    return _wrapped(result, given if op._schema.is_mutable else ())


def _unwrapped(x, given):
    if isinstance(x, Tensor):
        given.append(x)
        return getattr(x, "held", x)
    return [_unwrapped(item, given) for item in x] if isinstance(x, list | tuple) else x


def _wrapped(x, written):
    if not isinstance(x, Tensor):
        return type(x)(_wrapped(item, written) for item in x) if isinstance(x, list | tuple) else x
    for old in written:
        if getattr(old, "held", old) is x:
            if (old.shape, old.stride()) != (x.shape, x.stride()):
                old.data = OnDevice(x)
            return old
    return OnDevice(x)


def _check_mixed(op, args, kwargs, on_cpu):
    kind = op.overloadpacket
    if kind in INDEXING and isinstance(args[0], OnDevice):
        on_cpu = [x for x in args[2:3] if not isinstance(x, OnDevice)]
    if kind in TAKE_NUMBERS or torch.Tag.pointwise in op.tags:
        home = kwargs.get("out", args[0] if op._schema.is_mutable or kind in INDEXING else None)
        on_cpu = [x for x in on_cpu if x.ndim or x is home]
    if on_cpu:
        refuse(f"{op} has tensors on two devices")


# Factories, and what `torch.tensor` does inside, do not pass through the subclass.
_library = torch.library.Library("aten", "IMPL")
for _op in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.copy_.default,
    aten._local_scalar_dense.default,
):
    _library.impl(_op, partial(_run, _op), "PrivateUse1")
# Autocast may be switched on, and casts nothing.
_fallback = torch.library.Library("_", "IMPL")
_fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
