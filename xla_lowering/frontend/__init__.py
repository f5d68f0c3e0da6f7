"""StableHLO in, a graph of few ops out. Each family's module adds its rules to `registry`."""

from xla_lowering.frontend import (  # noqa: F401
    control,
    elementwise,
    indexing,
    matmul,
    reduce,
    shape,
)
from xla_lowering.frontend.module import Signature, import_module

__all__ = ["Signature", "import_module"]
