import pytest
from support import declarations

from xla_lowering.ir.dtypes import BF16, F32, F64, I32, U32
from xla_lowering.target import (
    OPERATORS,
    Descriptor,
    Engine,
    Target,
    chip_named,
    is_repeatable,
    kernels_of,
)

dense = Descriptor.dense


def test_the_c_declarations_are_current():
    advice = "run: python tests/support/declarations.py"
    assert declarations.OPERATOR_LIST.read_text() == declarations.operator_list(), advice


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "copies"),
    [
        ((4, 1, 64), (64, 7, 1), 128, ""),
        ((64, 8), (1, 64), 0, "Transpose"),
        ((8, 32), (64, 1), 32, "Slice"),
        ((8, 32), (64, 2), 0, "StridedSlice"),
        ((3, 32, 8), (0, 1, 64), 0, "Slice Transpose BroadcastTo"),
        ((8, 32), (64, 1), 48, "AsStrided"),  # Its rows run into the next ones.
        ((8, 3), (1, 1), 0, "AsStrided"),
        ((2, 4, 64), (64, 256, 1), 0, "AsStrided"),  # The heads of an attention.
    ],
)
def test_the_copies_of_an_input(shape, strides, offset, copies):
    x = Descriptor(F32, shape, strides, offset, storage=1024)
    *hidden, own = kernels_of("aclnnExp", (x, x.like()))
    assert [kernel.name for kernel in hidden] == copies.split()
    assert OPERATORS["aclnnExp"].reads_free(0, x) == (not copies)
    assert (own.name, own.read, own.written, own.workspace) == ("Exp", x.nbytes, x.nbytes, 0)
    assert not hidden or hidden[-1].workspace == x.nbytes


@pytest.mark.parametrize(
    ("shape", "strides", "name", "engine"),
    [
        ((8, 4), (1, 8), "Transpose", Engine.VECTOR),
        ((8, 4), (6, 1), "ViewCopy", Engine.VECTOR),
        ((2, 8, 32), (1000, 40, 1), "ViewCopy", Engine.VECTOR),
        ((2, 8, 31), (1000, 40, 1), "ViewCopy", Engine.AI_CPU),
        ((8, 4), (1, 9), "ViewCopy", Engine.AI_CPU),
    ],
)
def test_the_copy_to_an_output(shape, strides, name, engine):
    out = Descriptor(F32, shape, strides)
    own, copy = kernels_of("aclnnExp", (out.like(), out))
    assert (own.workspace, copy.workspace, copy.name, copy.engine) == (out.nbytes, 0, name, engine)


def test_only_the_matrices_of_a_product_are_free_transposed():
    swapped, addmm = Descriptor(BF16, (8, 4), (1, 8)), OPERATORS["aclnnAddmm"]
    assert [addmm.reads_free(i, swapped) for i in (0, 1, 2, 5)] == [False, True, True, False]


def test_types():
    add = OPERATORS["aclnnAdd"]
    assert add.accepts(F64) and not add.accepts(U32)
    assert (add.engine_for(F32), add.engine_for(F64)) == (Engine.VECTOR, Engine.AI_CPU)


def test_an_update_is_in_place_on_the_first_axis_only_and_then_cannot_be_repeated():
    x, index = dense(F32, (64, 64)), dense(I32, (2,))
    rows, columns = (x, 0, index, dense(F32, (2, 64))), (x, 1, index, dense(F32, (64, 2)))
    name = "aclnnInplaceIndexCopy"
    assert sum(kernel.traffic for kernel in kernels_of(name, rows)) == 2 * 512 + 8
    assert sum(kernel.traffic for kernel in kernels_of(name, columns)) > 4 * x.nbytes
    assert (is_repeatable(name, rows), is_repeatable(name, columns)) == (False, True)


@pytest.mark.parametrize(
    ("name", "cores"),
    [("Ascend910B3", 20), ("Ascend910_9391", 24), ("Ascend910B", None), ("Ascend310P3", None)],
)
def test_chips(name, cores):
    chip = chip_named(name)
    assert (chip.name, chip.cube_cores if chip.is_known else None) == (name, cores)


def test_releases():
    names = None, "CANN 9.1.0", "CANN 9.0.RC2", "CANN 8.5.0", "CANN of an unknown version"
    assert [Target(release=name).is_at_least(9, 1) for name in names] == [True] * 2 + [False] * 3
