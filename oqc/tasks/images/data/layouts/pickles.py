"""Reading CIFAR's pickles without letting them run anything.

Not even NumPy is admitted, since its constructors can be made to treat bytes as pointers. The names that the
format needs lead to stand-ins, which build arrays of integers only.
"""

import io
import pickle
from typing import Any

import numpy as np

from oqc.errors import OQCError


class _Dtype:
    def __init__(self, code: str | bytes, *_: object) -> None:
        self.dtype = np.dtype(_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    def __init__(self, *_: object) -> None:
        self.array: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, content = state
        self.array = _integers(content, dtype, shape, "F" if fortran else "C")


def _integers(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    if dtype.dtype.kind not in "iu":
        raise pickle.UnpicklingError(f"it holds an array of {dtype.dtype}")
    return np.frombuffer(content, dtype.dtype).reshape(shape, order=order)


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> _Array:
    wrapped = _Array()
    wrapped.array = _integers(content, dtype, shape, order)
    return wrapped


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    # The rest appear once Python 3 has saved the files again.
    "numpy.core.multiarray.scalar": lambda dtype, content: _integers(content, dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "__builtin__.bytes": lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if stand_in := _STAND_INS.get(f"{module.replace('._core', '.core')}.{name}"):
            return stand_in
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def read_pickle(content: bytes, origin: str) -> dict[str, Any]:
    try:
        loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {_text(key): value.array if isinstance(value, _Array) else value for key, value in loaded.items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise OQCError(f"{origin} is not a whole CIFAR-100 pickle: {error}. Replace this copy.") from error
