"""Solvers: optimisation through SciPy, and differential equations."""
