class Refusal(Exception):
    """Why a group cannot be one kernel for the card. It then runs on the library's operators."""


class Mishap(Refusal):
    """The host ran short of time or memory, so another run might not be refused."""
