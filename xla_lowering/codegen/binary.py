from __future__ import annotations

from typing import NamedTuple

SYMBOL = "kernel"
IN_TURNS = "// The cube and one vector core take turns."  # A kernel's text may start so.


class Binary(NamedTuple):
    """A kernel's machine code, for a card or for the simulator. Its entry is `SYMBOL`."""

    image: bytes
    uses_cube: bool = False
    workspace: int = 0  # The bytes that each block needs.
