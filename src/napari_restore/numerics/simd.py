"""A SIMD vector of 16 float32 values for numba kernels, which LLVM lowers to AVX-512, AVX2 or NEON.

Loops over a patch are too short for numba's auto-vectorizer. There are no bounds checks: `load` and `store`
access `LANES` consecutive values from their index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_Lanes: Any = type("Lanes", (types.Type,), {})
_LANES_TYPE = _Lanes(name=f"float32x{LANES}")
register_model(_Lanes)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _VECTOR))


def _get_address(context: Any, builder: Any, value_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(value_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_address(context, builder, array, *values), align=4)

    return _LANES_TYPE(array, types.intp), generate_code


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_address(context, builder, array, *values[:2]), align=4)

    return types.none(array, types.intp, _LANES_TYPE), generate_code


def _splat(_: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))

    return _LANES_TYPE(types.float32), generate_code


def _reduce_sum(_: Any, lanes: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value_type = ir.FunctionType(_FLOAT, [_FLOAT, _VECTOR])
        add = get_or_insert_function(builder.module, value_type, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(add, [_FLOAT(0), values[0]], fastmath=("reassoc", "nsz"))

    return types.float32(_LANES_TYPE), generate_code


def _overload_operator(python_operator: Callable[[Any, Any], Any], instruction: str) -> None:
    def type_operator(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=("contract",))

        return _LANES_TYPE(_LANES_TYPE, _LANES_TYPE), generate_code

    operator_intrinsic = intrinsic(type_operator)
    overload(python_operator)(
        lambda left, right: (
            (lambda left, right: operator_intrinsic(left, right)) if left == right == _LANES_TYPE else None
        )
    )


load: Callable[[Any, int], Any] = intrinsic(_load)  # from a C-contiguous array, at a flat index
store: Callable[[Any, int, Any], None] = intrinsic(_store)
splat: Callable[[Any], Any] = intrinsic(_splat)  # broadcasts a scalar to all lanes
reduce_sum: Callable[[Any], Any] = intrinsic(_reduce_sum)  # the sum of the lanes
_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
