"""The simulator's C ABI through ctypes, with nothing of the plugin in between."""

import ctypes
import dataclasses
import importlib.util
import math
from pathlib import Path

from support.declarations import CONSTANTS, FUNCTIONS, OPERATORS

LIBRARY = Path(importlib.util.find_spec("jax_npu._plugin").origin).with_name("libnpu_simulator.so")

_NUMBERS = {"bool": ctypes.c_bool, "float": ctypes.c_float, "double": ctypes.c_double}
_NUMBERS |= {"size_t": ctypes.c_size_t, "int64_t": ctypes.c_int64, "uint64_t": ctypes.c_uint64}
_NUMBERS |= {"int8_t": ctypes.c_int8, "const char*": ctypes.c_char_p}
_HANDLES = ("In", "Out", "Ins", "Outs", "Scalar", "Ints", "Bools", "HcclComm", "aclmdlRI")
_HANDLE_ENDINGS = ("*", "Handle", "Context", "Event", "Stream")


def _c_type(name):
    is_handle = name in _HANDLES or name.endswith(_HANDLE_ENDINGS)
    return _NUMBERS.get(name, ctypes.c_void_p if is_handle else ctypes.c_int)


def _array(kind, values):
    return (kind * len(values))(*values)


@dataclasses.dataclass
class Tensor:
    dims: list
    dtype: int
    format: int = CONSTANTS["ACL_FORMAT_ND"]
    strides: list | None = None
    offset: int = 0
    storage: list | None = None
    address: int | None = None


@dataclasses.dataclass
class Scalar:
    dtype: int
    data: bytes


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status, self.message = status, message


class Acl(ctypes.CDLL):
    def __init__(self, path=LIBRARY):
        super().__init__(str(path))
        for name, (result, parameters) in FUNCTIONS.items():
            self._declare(name, result, [each for each in parameters if each != "void"])
        for name in OPERATORS:
            self._declare(name, "int", ["void*", "uint64_t", "void*", "void*"])

    def _declare(self, name, result, parameters):
        function = getattr(self, name)
        function.restype, function.argtypes = _c_type(result), list(map(_c_type, parameters))
        return function

    def check(self, status):
        if status:
            raise Refused(status, (self.aclGetRecentErrMsg() or b"").decode())

    def _made(self, handle):
        self.check(0 if handle else CONSTANTS["ACLNN_ERR_PARAM_INVALID"])
        return handle

    def tensor(self, t):
        integers = lambda values: _array(ctypes.c_int64, values)
        storage = t.storage or [math.prod(t.dims)]
        view = integers(t.dims), len(t.dims), t.dtype, integers(t.strides) if t.strides else None
        place = t.offset, t.format, integers(storage), len(storage), t.address
        return self._made(self.aclCreateTensor(*view, *place))

    def _marshal(self, kind, value):
        if value is None:
            return None
        if isinstance(value, Tensor):
            return self.tensor(value)
        if isinstance(value, Scalar):
            return self._made(self.aclCreateScalar(value.data, value.dtype))
        if isinstance(value, str):
            return value.encode()
        if kind == "Ints":
            return self.aclCreateIntArray(_array(ctypes.c_int64, value), len(value))
        if kind == "Bools":
            return self.aclCreateBoolArray(_array(ctypes.c_bool, value), len(value))
        if isinstance(value, list):
            handles = _array(ctypes.c_void_p, list(map(self.tensor, value)))
            return self.aclCreateTensorList(handles, len(value))
        return value if kind in ("float", "double") else int(value)

    def prepare(self, operator, *arguments):
        """The first phase: the workspace's size, and the executor. Descriptors are never freed."""
        words = [self._marshal(*pair) for pair in zip(OPERATORS[operator], arguments, strict=True)]
        size, executor = ctypes.c_uint64(), ctypes.c_void_p()
        first_phase = self._declare(
            f"{operator}GetWorkspaceSize", "int", [*OPERATORS[operator], "void*", "void*"]
        )
        self.check(first_phase(*words, ctypes.byref(size), ctypes.byref(executor)))
        return size.value, executor
