"""The code of a row program, which both backends interpret. `cuda/interpreter.cuh` mirrors it.

A *register* holds a value for each row of a tile. Register 0 holds 1. After it come the inputs,
ETA, the constants, and then working values.

*Code* is int64. Its HEADER counts the inputs, the constants, the outputs and the instructions.
Then come the constants' bits, each output's register, and the instructions. From its lowest bits
up, an instruction has fields of FIELD_BITS: the register to write, and those of three operands.
Above them is its place in OPERATIONS. A parameter's first operand is its number.
"""

INPUTS, CONSTANTS, OUTPUTS, INSTRUCTIONS, HEADER = range(5)
FIELD_BITS, FIELDS = 14, 4

OPERATIONS = (
    *("parameter", "add", "subtract", "multiply", "divide", "negative", "abs", "copysign"),
    *("less", "less_equal", "equal", "where", "maximum", "minimum", "sqrt", "exp", "log", "log1p"),
    *("power", "mod", "sign", "floor", "ceil", "expm1", "log2", "log10", "cbrt", "erfcx"),
    *("gammaln", "sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan"),
    "arcsinh",
)
