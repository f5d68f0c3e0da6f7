"""What pjrt/cann declares of CANN's ABI."""

import re
from pathlib import Path

CANN = Path(__file__).parents[1] / "pjrt" / "cann"


def _entries(macro):
    text = "\n".join(path.read_text() for path in sorted(CANN.rglob("*.inc")))
    return [entry.split(", ") for entry in re.findall(rf"(?m)^{macro}\((.*)\)", text)]


# The parameters of each operator, and the result and the parameters of each function.
OPERATORS = {name: parameters for name, *parameters in _entries("CANN_OPERATOR")}
FUNCTIONS = {name: (result, parameters) for result, name, *parameters in _entries("CANN_FUNCTION")}
# Enumerators and other constants.
CONSTANTS = {
    name: int(value, 0)
    for header in sorted(CANN.glob("*.h"))
    for name, value in re.findall(r"\b((?:ACL|HCCL)\w+) = (\w+)", header.read_text())
}
