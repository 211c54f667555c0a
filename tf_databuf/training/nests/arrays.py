"""An array of NumPy, JAX or PyTorch as a header and bytes, and the way back."""

import ast
import contextlib
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from tf_databuf.checks import is_a


class Header(NamedTuple):
    """All of an array but its bytes. It fits JSON. Of random keys, it describes their integers."""

    library: str
    dtype: str
    shape: list[int]
    is_scalar: bool = False  # Such as np.float32(1).
    is_weak: bool = False  # JAX then promotes it as it does a Python number.
    key_impl: str | None = None
    requires_grad: bool = False

    @property
    def type_text(self) -> str:
        """Equal for arrays that may stand for each other, whatever their library."""
        keys = f" of {self.key_impl} keys" if self.key_impl else ""
        return f"{self.dtype}{self.shape}{keys}"


def library_of(value: Any) -> str | None:
    """None for what is no array. JAX's description of one counts too."""
    if isinstance(value, np.ndarray | np.generic):
        return "numpy"
    if is_a(value, "jax", "Array") or is_a(value, "jax", "ShapeDtypeStruct"):
        return "jax"
    return "torch" if is_a(value, "torch", "Tensor") else None


def header_of(array: Any) -> Header:
    match library_of(array):
        case "jax" if _holds_keys(array):
            jax, impls = sys.modules["jax"], []

            def integers(keys: Any) -> Any:
                impls.append(str(jax.random.key_impl(keys)))
                return jax.random.key_data(keys)

            data = jax.eval_shape(integers, array)  # It takes a description too.
            return Header("jax", _name_of(data.dtype), list(data.shape), key_impl=impls[0])
        case "jax":
            return Header("jax", _name_of(array.dtype), list(array.shape), is_weak=array.weak_type)
        case "torch":
            dtype = str(array.dtype).removeprefix("torch.")
            return Header("torch", dtype, list(array.shape), requires_grad=array.requires_grad)
    is_scalar = isinstance(array, np.generic)
    return Header("numpy", _name_of(array.dtype), list(array.shape), is_scalar)


def fault_of(array: Any) -> str | None:
    """What it is, if its header and bytes would not be all of it."""
    match library_of(array):
        case "jax":
            if not is_a(array, "jax", "Array") or is_a(array, "jax", "core", "Tracer"):
                return "an abstract or traced array, which has no values"
            if array.is_deleted():
                return "an array that was deleted or donated"
            if not (array.is_fully_addressable or array.is_fully_replicated):
                return "an array of which other processes hold a part"
        case "torch":
            torch = sys.modules["torch"]
            if type(array) not in (torch.Tensor, torch.nn.Parameter):
                return f"a {type(array).__name__}"
            if array.layout != torch.strided or array.is_quantized or array.is_nested:
                return "a sparse, quantized or nested tensor"
            if array.is_meta:
                return "a meta tensor, which has no values"
        case _ if array.dtype.hasobject or is_a(array, "numpy.ma", "MaskedArray"):
            return "a masked array or one of Python objects"
    return None


def size_of(array: Any, header: Header) -> int:
    width = array.element_size() if header.library == "torch" else _dtype(header.dtype).itemsize
    return math.prod(header.shape) * width


def copy_into(room: np.ndarray, array: Any, header: Header) -> None:
    """`room` has `size_of` bytes, and at least one."""
    if header.library == "torch":
        _torch_over(room, header).copy_(array.detach())
    else:
        values = sys.modules["jax"].random.key_data(array) if header.key_impl else array
        _numpy_over(room, header)[...] = np.asarray(values)


def rebuild(data: np.ndarray, header: Header, like: Any) -> Any:
    """An array that may keep `data`.

    It lies where `like` does, if that is JAX's or PyTorch's. Otherwise it is of the library that
    it came from or, in a program without that, of NumPy.
    """
    library = library_of(like)
    if library in (None, "numpy"):
        library, like = header.library if sys.modules.get(header.library) else "numpy", None
    if library == "torch":
        return _for_torch(_torch_over(data, header), header, like)
    array = _numpy_over(data, header)
    if library == "jax":
        return _for_jax(array, header, like)
    return array[()] if header.is_scalar else array


def _for_torch(tensor: Any, header: Header, like: Any) -> Any:
    if like is None:
        return tensor.requires_grad_(header.requires_grad)
    tensor = tensor.to(like.device)
    if is_a(like, "torch", "nn", "Parameter"):
        return sys.modules["torch"].nn.Parameter(tensor, like.requires_grad)
    return tensor.requires_grad_(like.requires_grad)


def _for_jax(values: np.ndarray, header: Header, like: Any) -> Any:
    jax = sys.modules["jax"]
    if jax.dtypes.canonicalize_dtype(values.dtype) != values.dtype:
        raise ValueError(f"JAX would round an array of {header.dtype} without jax_enable_x64.")
    array = values
    if header.key_impl:
        array = jax.random.wrap_key_data(values, impl=header.key_impl)
    elif header.is_weak:
        # Only Python numbers give a weak type, and an update keeps it.
        zeros = jax.numpy.full(values.shape, values.dtype.type(0).item())
        array = zeros.at[...].set(values) if zeros.dtype == values.dtype else values
    # An array that no one has placed follows the others in a computation, and has to stay so.
    is_placed = like is not None and getattr(like, "committed", True)
    return jax.device_put(array, like.sharding if is_placed else None)


def _holds_keys(array: Any) -> bool:
    dtypes = sys.modules["jax"].dtypes
    return bool(dtypes.issubdtype(array.dtype, dtypes.prng_key))


def _numpy_over(data: np.ndarray, header: Header) -> np.ndarray:
    if (dtype := _dtype(header.dtype)).hasobject:  # NumPy would take the bytes for addresses.
        raise TypeError(f"no array is saved as {dtype}")
    return np.ndarray(header.shape, dtype, data)


def _torch_over(data: np.ndarray, header: Header) -> Any:
    torch = sys.modules["torch"]
    dtype = getattr(torch, header.dtype)
    if not data.size:
        return torch.empty(header.shape, dtype=dtype, device="cpu")
    return torch.from_numpy(data).view(dtype).view(header.shape)


def _name_of(dtype: np.dtype) -> str:
    """The one that the three libraries share, where that says all."""
    with contextlib.suppress(TypeError):
        if np.dtype(dtype.name) == dtype:
            return dtype.name
    return repr(np.lib.format.dtype_to_descr(dtype)) if dtype.names else dtype.str


def _dtype(name: str) -> np.dtype:
    """TensorFlow has imported ml_dtypes, which tells NumPy of bfloat16 and its like."""
    try:
        if name.startswith("["):
            return np.lib.format.descr_to_dtype(ast.literal_eval(name))
        return np.dtype(name)
    except (SyntaxError, MemoryError):  # Python's parser says either of deep brackets.
        raise TypeError(f"{name!r} is no dtype") from None
