"""What pjrt/cann declares of CANN's ABI, under the vendor's names.

`python tests/support/declarations.py` writes operators.inc from the operators' records.
"""

import re
from pathlib import Path

ROOT = Path(__file__).absolute().parents[2]
_FOLDER = ROOT / "pjrt" / "cann"
HEADERS = [_FOLDER / "acl.h", _FOLDER / "hccl.h"]

_LISTS = "\n".join(path.read_text() for path in sorted(_FOLDER.rglob("*.inc")))
_CODE = re.sub("//.*", "", "\n".join(path.read_text() for path in HEADERS))
_VENDOR_NAME = r"(?:acl|Hccl)\w+"


OPERATOR_LIST = _FOLDER / "operators.inc"
_PREAMBLE = """\
// Written by `python tests/support/declarations.py`, from the records in xla_lowering/target.
// CANN_OPERATOR(name, parameters...): the two-phase operators. The parameters are those of
// <name>GetWorkspaceSize, less its last two (the workspace size and the executor).
"""


def _entries(macro):
    return [entry.split(", ") for entry in re.findall(rf"(?m)^{macro}\((.*?)\)", _LISTS)]


# The parameters of each operator, and the result and the parameters of each function.
OPERATORS = {name: parameters for name, *parameters in _entries("CANN_OPERATOR")}
FUNCTIONS = {name: (result, parameters) for result, name, *parameters in _entries("CANN_FUNCTION")}
CONSTANTS = {
    name: int(value, 0) for name, value in re.findall(r"\b((?:ACL|HCCL)\w+) = (\w+)", _CODE)
}
ALIASES = re.findall(rf"using ({_VENDOR_NAME}) =", _CODE)
SHORT_NAMES = dict(re.findall(rf"using (?!{_VENDOR_NAME})(\w+) = (.*);", _CODE))
# The fields of each struct and union. An enum has none.
RECORDS = {
    name: re.findall(r"(\w+)(?:\[\w+\])?;", body)
    for name, body in re.findall(
        rf"(?:struct|union|enum) ({_VENDOR_NAME})[\w :]*{{(.*?)}}", _CODE, re.S
    )
}


def operator_list():
    from xla_lowering import target  # The vendor checks run where the package is not installed.

    entries = (", ".join([name, *spec.c_parameters]) for name, spec in target.OPERATORS.items())
    return _PREAMBLE + "".join(f"CANN_OPERATOR({entry})\n" for entry in sorted(entries))


if __name__ == "__main__":
    OPERATOR_LIST.write_text(operator_list())
