"""An operator's parameters, read from C."""

from __future__ import annotations

import re
from typing import NamedTuple

# pjrt/cann/user_operator.cc has the same list.
INTEGERS = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)]
MEMBERS = {"aclTensorList*": "aclTensor*", "aclScalarList*": "aclScalar*"}  # Of each kind of list.
MEMBERS |= {"aclIntArray*": "int64_t", "aclFloatArray*": "float", "aclBoolArray*": "bool"}
_TYPES = {*INTEGERS, *MEMBERS, *MEMBERS.values(), "char*", "double", "aclDataType"}
_SYNONYMS = {"int": "int32_t", "unsigned": "uint32_t", "unsigned int": "uint32_t"}
_SYNONYMS |= {"long": "int64_t", "long long": "int64_t", "size_t": "uint64_t"}
_SYNONYMS |= {"aclFormat": "int32_t", "op::DataType": "aclDataType"}
_LAST_TWO = ["uint64_t*", "aclOpExecutor**"]


class Parameter(NamedTuple):
    type: str
    name: str = ""
    is_written: bool = False  # Where that is known. A header's `const` says nothing of it.

    def __str__(self) -> str:
        return f"{self.type} {self.name}".strip()


Signature = tuple[Parameter, ...]


def spelt(signature: Signature) -> str:
    return f"({', '.join(map(str, signature))})"


def _without_comments(code: str) -> str:
    return re.sub(r"(?s)/\*.*?\*/|//[^\n]*", " ", code)


def _parameter(text: str) -> Parameter:
    words = [x for x in re.findall(r"[\w:]+|\S", text.partition("=")[0]) if x != "const"]
    is_named = len(words) > 1 and words[-1].isidentifier() and words[-1] not in ("int", "long")
    name = words.pop() if is_named else ""
    c_type = " ".join(words).replace(" *", "*")
    return Parameter(_SYNONYMS.get(c_type, c_type), name, name.endswith(("Ref", "RefOptional")))


def parse(operator: str, text: str) -> Signature:
    """From the parameters of a first phase, with or without its last two."""
    parameters = [_parameter(each) for each in _without_comments(text).split(",") if each.strip()]
    if [each.type for each in parameters[-2:]] == _LAST_TWO:
        del parameters[-2:]
    for each in parameters:
        if each.type not in _TYPES:
            raise NotImplementedError(f"jax_npu cannot pass {operator} its parameter `{each}`")
    return tuple(parameters)


def declared_in(header: str, operator: str) -> Signature | None:
    pattern = rf"\baclnnStatus\s+{operator}GetWorkspaceSize\s*\(([^;{{]*)\)\s*;"
    found = re.search(pattern, _without_comments(header))
    return parse(operator, found[1]) if found else None
