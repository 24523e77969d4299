"""Recording branch-free arithmetic as an ONNX graph.

The estimators' step functions are compiled by numba. Called as plain Python on arrays of
`Symbol`, the same functions build their own graph, so an export cannot drift from them.
"""

from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from simlog.trainers.stability.network import Network

Symbols = NDArray[np.object_]

OPSET, IR_VERSION = 17, 8
FLOAT, DOUBLE, BOOL = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BOOL
_OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.true_divide: "Div",
    np.negative: "Neg",
    np.maximum: "Max",
    np.minimum: "Min",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.tanh: "Tanh",
    np.matmul: "MatMul",
    np.less: "Less",
    np.greater: "Greater",
    np.bitwise_or: "Or",
}
_SINGLE_ONLY: dict[np.ufunc, str] = {np.tan: "Tan", np.arctan: "Atan"}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A vector in a graph. A number is a vector of one."""

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> "Symbol":
        if ufunc in _SINGLE_ONLY:
            return self.graph.node(_SINGLE_ONLY[ufunc], self.cast(FLOAT)).cast(DOUBLE)
        return self.graph.node(_OPERATORS[ufunc], *inputs)

    def cast(self, kind: int) -> "Symbol":
        return self.graph.node("Cast", self, to=kind)

    def split(self, size: int) -> Symbols:
        names = [self.graph.fresh() for _ in range(size)]
        self.graph.nodes.append(helper.make_node("Split", [self.name], names, axis=0))
        return np.array([Symbol(self.graph, name) for name in names], object)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._numbers = count()

    def fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def _name(self, value: Any) -> str:
        if isinstance(value, Symbol):
            return value.name
        array = np.atleast_1d(value)
        array = array if array.dtype == np.float32 else array.astype(np.float64)
        self._constants.append(numpy_helper.from_array(array, name := self.fresh()))
        return name

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Symbol:
        names, made = list(map(self._name, inputs)), self.fresh()
        self.nodes.append(helper.make_node(operator, names, [made], **attributes))
        return Symbol(self, made)

    def join(self, values: Any) -> Symbol:
        return self.node("Concat", *values, axis=0)

    def network(self, network: Network, x: Symbol) -> Symbols:
        x = x.cast(FLOAT)
        for number, (weights, bias) in enumerate(network.layers()):
            x = (self.node("Relu", x) if number else x) @ weights.T.copy() + bias
        return x.cast(DOUBLE).split(network.sizes[-1])

    def input(self, name: str, kind: int, size: int) -> Symbol:
        self._inputs.append(helper.make_tensor_value_info(name, kind, [size]))
        return Symbol(self, name)

    def output(self, name: str, kind: int, size: int, value: Symbol) -> None:
        self.nodes.append(helper.make_node("Cast", [value.name], [name], to=kind))
        self._outputs.append(helper.make_tensor_value_info(name, kind, [size]))

    def model(self, name: str) -> ModelProto:
        graph = helper.make_graph(self.nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="simlog"
        )
