"""Small kernels in the form that the vendor's compiler takes, written without our emitter."""

import math
import textwrap

_ATTRIBUTES = 'SyncBlockLockArgIdx = 0, WorkspaceArgIdx = 1, global_kernel = "local"'


def kernel(element_types, body, mode="aiv"):
    """Returns a kernel of the arrays %array0, %array1 and so on. %block is its block's number."""
    arrays = [f"%array{i}: memref<?x{element}>" for i, element in enumerate(element_types)]
    grid = [f"%{name}: i32" for name in ("nx", "ny", "nz", "ix", "iy", "iz")]
    parameters = ", ".join(["%lock: memref<?xi8>", "%workspace: memref<?xi8>", *arrays, *grid])
    return f"""
        func.func @kernel({parameters})
            attributes {{{_ATTRIBUTES}, mix_mode = "{mode}", parallel_mode = "simd"}} {{
          %block = arith.index_cast %ix : i32 to index
          {textwrap.dedent(body)}
          return
        }}"""


def _window(name, array, tile):
    """Returns ops that name the block's own tile of an array, and that memref's type."""
    *sizes, element = tile.split("x")
    sizes = [int(size) for size in sizes]
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    memref = f"memref<{tile}, strided<{strides}, offset: ?>>"
    ops = f"""
        {name}_size = arith.constant {math.prod(sizes)} : index
        {name}_start = arith.muli %block, {name}_size : index
        {name} = memref.reinterpret_cast %array{array} to offset: [{name}_start], sizes: {sizes},
            strides: {strides} : memref<?x{element}> to {memref}"""
    return ops, memref


def tilewise(inputs, output, body, mode="aiv"):
    """Returns a kernel in which each block loads a tile of each input, as %x0, %x1 and so on.

    A tile is written like "8x16xf32". The body computes %y, and may take the tensor %empty for it.
    """
    lines = []
    for i, tile in enumerate(inputs):
        ops, memref = _window(f"%in{i}", i, tile)
        lines += [
            ops,
            f"%tile{i} = memref.alloc() : memref<{tile}>",
            f"memref.copy %in{i}, %tile{i} : {memref} to memref<{tile}>",
            f"%x{i} = bufferization.to_tensor %tile{i} restrict writable : memref<{tile}>",
        ]
    ops, memref = _window("%out", len(inputs), output)
    lines += [
        f"%empty = tensor.empty() : tensor<{output}>",
        body,
        ops,
        "bufferization.materialize_in_destination %y in writable %out"
        f" : (tensor<{output}>, {memref}) -> ()",
    ]
    return kernel([tile.rpartition("x")[2] for tile in (*inputs, output)], "\n".join(lines), mode)


SUM = tilewise(["64xf32"] * 2, "64xf32", "%y = arith.addf %x0, %x1 : tensor<64xf32>")
EXP_OF_PRODUCT = tilewise(
    ["32x48xf16", "48x16xf16"],
    "32x16xf32",
    """
    %zero = arith.constant 0.0 : f32
    %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<32x16xf32>) -> tensor<32x16xf32>
    %product = linalg.matmul ins(%x0, %x1 : tensor<32x48xf16>, tensor<48x16xf16>)
        outs(%zeros : tensor<32x16xf32>) -> tensor<32x16xf32>
    %y = math.exp %product : tensor<32x16xf32>
    """,
    mode="mix",
)
