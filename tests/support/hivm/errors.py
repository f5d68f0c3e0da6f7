class Fault(Exception):
    """On a card the kernel would trap, hang, or silently give a wrong result."""


class Unsupported(Exception):
    """The interpreter has no model of an op or a routine."""


def require(condition, problem):
    if not condition:
        raise Fault(problem)
