class Refusal(Exception):
    """Why some ops cannot be one kernel. They then run on the library's operators."""


class Mishap(Refusal):
    """The host ran short of time or memory, so another run might not be refused."""
