"""Solvers: optimisation through SciPy, differential equations, and roots.

The last two work on values, below the NumPy layer. There `consts` are the values that a traced
function closed over, and `of_x` is a tangent or a cotangent of `x`.
"""
