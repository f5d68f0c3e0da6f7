import ctypes
import shutil

import numpy as np
import pytest
from support.declarations import CONSTANTS, OPERATORS
from support.simulator_abi import LIBRARY, Acl, Tensor

_TYPES = {"float32": "FLOAT", "float64": "DOUBLE", "bfloat16": "BF16"}


class Card:
    """A device of a simulator, with a stream."""

    def __init__(self, acl, ordinal=0):
        self.acl = acl
        acl.check(acl.aclrtSetDevice(ordinal))
        self.stream = self.new("aclrtCreateStream")

    def new(self, function, *arguments):
        handle = ctypes.c_void_p()
        self.acl.check(getattr(self.acl, function)(ctypes.byref(handle), *arguments))
        return handle.value

    def malloc(self, nbytes):
        return self.new("aclrtMalloc", nbytes, 0)

    def put(self, array):
        array = np.array(array, order="C")
        dtype = CONSTANTS["ACL_" + _TYPES.get(array.dtype.name, array.dtype.name.upper())]
        address, nbytes = self.malloc(max(array.nbytes, 1)), array.nbytes
        if nbytes:
            self.acl.check(self.acl.aclrtMemcpy(address, nbytes, array.ctypes.data, nbytes, 1))
        return Tensor(list(array.shape), dtype, address=address)

    def peek(self, tensor, dtype):
        """What is in memory now, whatever the stream has yet to do."""
        array = np.empty(tensor.dims, dtype)
        size = array.nbytes
        self.acl.check(self.acl.aclrtMemcpy(array.ctypes.data, size, tensor.address, size, 2))
        return array

    def launch(self, operator, size, executor):
        workspace = self.malloc(size) if size else None
        self.acl.check(getattr(self.acl, operator)(workspace, size, executor, self.stream))

    def queue(self, operator, *arguments):
        self.launch(operator, *self.acl.prepare(operator, *arguments))

    def wait(self):
        self.acl.check(self.acl.aclrtSynchronizeStream(self.stream))

    def call(self, operator, *arguments):
        """The outputs. An array stands for a tensor, also where the operator writes it."""
        placed = [self.put(x) if isinstance(x, np.ndarray | np.generic) else x for x in arguments]
        self.queue(operator, *placed)
        self.wait()
        triples = zip(OPERATORS[operator], placed, arguments)
        return [self.peek(tensor, x.dtype) for kind, tensor, x in triples if kind == "Out"]


@pytest.fixture
def fresh_acl(tmp_path):
    """A simulator that shares nothing with JAX's, and has not been initialised."""
    return Acl(shutil.copy(LIBRARY, tmp_path))


@pytest.fixture(scope="session")
def acl(tmp_path_factory):
    acl = Acl(shutil.copy(LIBRARY, tmp_path_factory.mktemp("simulator")))
    acl.check(acl.npusimConfigure(b"devices", b"2"))
    acl.check(acl.npusimConfigure(b"memory", b"%d" % (1 << 28)))
    acl.check(acl.aclInit(None))
    return acl


@pytest.fixture
def card(acl):
    return Card(acl)


@pytest.fixture
def slow_card(card):
    card.acl.npusimConfigure(b"delay_us", b"200000")
    yield card
    card.acl.npusimConfigure(b"delay_us", b"0")
