"""Tells a bug of the compiler from a fault of the user's program."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator

from xla_lowering.errors import InvalidInput

# Refusals, the limits of the machine, and a warning that the user's filter has made an error.
_NOT_BUGS = InvalidInput, NotImplementedError, MemoryError, OSError, Warning


class InternalError(RuntimeError):
    """The compiler has a bug. PJRT's code for it is INTERNAL."""


@contextlib.contextmanager
def reported_as_ours() -> Iterator[None]:
    """Turns any error that the compiler did not mean to raise into an `InternalError`."""
    try:
        yield
    except _NOT_BUGS:
        raise
    except Exception as error:
        # Only text crosses PJRT, so the message holds the traceback.
        trace = "".join(traceback.format_exception(error, limit=-20)).rstrip()
        raise InternalError(
            "an internal error of the NPU's compiler. This is a bug in jax-npu, not in your "
            "program. Please report it to jax-npu's maintainers, with this message, the output of "
            "`python -m jax_npu info`, and the files that JAX_NPU_DUMP=<folder> writes for the "
            f"program.\n{trace}"
        ) from error
