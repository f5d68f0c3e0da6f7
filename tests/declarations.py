"""What pjrt/cann declares of CANN's ABI, under the vendor's names."""

import re
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
_FOLDER = ROOT / "pjrt" / "cann"
HEADERS = [_FOLDER / "acl.h", _FOLDER / "hccl.h"]

_LISTS = "\n".join(path.read_text() for path in sorted(_FOLDER.rglob("*.inc")))
_CODE = re.sub("//.*", "", "\n".join(path.read_text() for path in HEADERS))
_VENDOR_NAME = r"(?:acl|Hccl)\w+"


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
