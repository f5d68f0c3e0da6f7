class Unsupported(NotImplementedError):
    """The program asks for what the NPU cannot do. The message names it, and the user's line."""

    def __init__(self, what: str, source: object) -> None:
        super().__init__(f"{what} is not supported on the NPU\n  in {source}")
