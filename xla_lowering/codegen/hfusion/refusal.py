class Refusal(Exception):
    """Why a group cannot be one kernel for the card. It then runs on the library's operators."""
