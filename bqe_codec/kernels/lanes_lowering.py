"""Tells Numba how to compile `lanes`."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from bqe_codec.kernels.lanes import four, quarters, row_of_four

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(_INT, 4)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("four lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _gathered(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    vector = ir.Constant(_VECTOR, None)
    for lane, (kind, value) in enumerate(zip(kinds, values, strict=True)):
        vector = builder.insert_element(vector, context.cast(builder, value, kind, types.int32), _INT(lane))
    return vector


def _arithmetic(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda _: lambda left, right: _LANES if left == _LANES else None)

    @lower_builtin(function, _LanesType, _LanesType)
    @lower_builtin(function, _LanesType, types.Integer)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = values
        if signature.args[1] != _LANES:
            right = _gathered(context, builder, [signature.args[1]] * 4, [right] * 4)
        return getattr(builder, instruction)(left, right)


type_callable(four)(lambda _: lambda a, b, c, d: _LANES)
type_callable(row_of_four)(
    lambda _: lambda rows, i: _LANES if rows.dtype == types.int32 and rows.ndim == 2 and rows.layout == "C" else None
)
type_callable(quarters)(lambda _: lambda word: _LANES if word == types.int64 else None)
type_callable(operator.getitem)(lambda _: lambda lanes, i: types.int64 if lanes == _LANES else None)
for _function, _name in (
    (operator.add, "add"),
    (operator.sub, "sub"),
    (operator.mul, "mul"),
    (operator.rshift, "ashr"),
):
    _arithmetic(_function, _name)


@lower_builtin(four, *[types.Integer] * 4)
def _lower_four(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _gathered(context, builder, signature.args, values)


@lower_builtin(row_of_four, types.Array, types.Integer)
def _lower_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    rows = context.make_array(signature.args[0])(context, builder, values[0])
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    first = cgutils.get_item_pointer(context, builder, signature.args[0], rows, [row, row.type(0)])
    return builder.load(builder.bitcast(first, _VECTOR.as_pointer()), align=4)


@lower_builtin(quarters, types.int64)
def _lower_quarters(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.zext(builder.bitcast(values[0], ir.VectorType(ir.IntType(16), 4)), _VECTOR)


@lower_builtin(operator.getitem, _LanesType, types.Integer)
def _lower_lane(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.sext(builder.extract_element(*values), ir.IntType(64))
