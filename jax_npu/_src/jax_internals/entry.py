"""The function `main` of a module, and what JAX states on its arguments and results."""

from __future__ import annotations

from typing import Any

from jaxlib.mlir import ir

from xla_lowering.errors import InvalidInput


class Entry:
    def __init__(self, module: Any) -> None:
        functions = ir.SymbolTable(module.operation)
        if "main" not in functions:
            raise InvalidInput("the NPU cannot read this StableHLO: it has no function `main`")
        self._main: Any = functions["main"]
        self.block = self._main.regions[0].blocks[0]

    @property
    def terminator(self) -> Any:
        return self.block.operations[len(self.block.operations) - 1]

    @property
    def results(self) -> list[Any]:
        return list(self.terminator.operands)

    def set_results(self, values: list[Any]) -> None:
        """Also brings the function's type up to date with its arguments."""
        self.terminator.erase()
        ir.Operation.create("func.return", operands=values, ip=ir.InsertionPoint(self.block))
        types = ([value.type for value in each] for each in (self.block.arguments, values))
        self._main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))

    def attributes(self, which: str) -> list[dict[str, Any]]:
        """Those of each argument ("arg_attrs") or result ("res_attrs")."""
        if which in self._main.attributes:
            return [{x.name: x.attr for x in each} for each in self._main.attributes[which]]
        return [{} for _ in (self.block.arguments if which == "arg_attrs" else self.results)]

    def set_attributes(self, which: str, attributes: list[dict[str, Any]]) -> None:
        self._main.attributes[which] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, attributes)))
