"""The compiler's refusals. Any other error that leaves it is reported as a bug of ours."""


class Unsupported(NotImplementedError):
    """The program asks for what the NPU cannot do. The message names it, and the user's line."""

    def __init__(self, what: str, source: object) -> None:
        super().__init__(f"{what} is not supported on the NPU\n  in {source}")


class InvalidInput(ValueError):
    """The program or a setting is wrong, and the user can mend it."""
