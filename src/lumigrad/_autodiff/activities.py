"""The annotations that say how each argument of `autodiff` takes part."""

from dataclasses import dataclass

from .._core.typing import Tree


@dataclass(frozen=True, eq=False)
class Const:
    """Marks an argument of `autodiff` that has no derivative of its own.

    If the function uses it as scratch space, it still carries the derivatives of other arguments.

    Args:
        value: What the function is called with.

    Example:
        >>> value, (slope,) = lg.autodiff(lambda a, x: a * x, lg.Const(2.0), lg.Active(3.0))
        >>> print(value, slope)
        6.0 2.0
    """

    value: Tree


@dataclass(frozen=True, eq=False)
class Active:
    """Marks an argument of `autodiff` whose derivative is returned, in reverse mode.

    Args:
        value: What the function is called with.

    Example:
        >>> value, (slope,) = lg.autodiff(lambda x: x**2, lg.Active(3.0))
        >>> print(value, slope)
        9.0 6.0
    """

    value: Tree


@dataclass(frozen=True, eq=False)
class Duplicated:
    """Marks an argument of `autodiff` whose derivative is kept in a buffer that you own.

    Args:
        value: The array, or tree of arrays, that the function is called with.
        shadow: An array or tree of the same form. It holds the seed before the call, and the
            derivative after it.

    Example:
        >>> x, dx = np.array([1.0, 2.0]), np.zeros(2)
        >>> value, _ = lg.autodiff(lambda x: np.sum(x**2), lg.Duplicated(x, dx))
        >>> print(dx)
        [2. 4.]
    """

    value: Tree
    shadow: Tree


@dataclass(frozen=True, eq=False)
class BatchDuplicated:
    """Like `Duplicated`, with several shadows that are all served in one pass.

    Args:
        value: The array, or tree of arrays, that the function is called with.
        shadows: A sequence of arrays or trees, each of the form of `value`.

    Example:
        >>> x = lg.BatchDuplicated(np.array([2.0, 3.0]), [np.array([1.0, 0]), np.array([0, 1.0])])
        >>> value, tangents = lg.autodiff(lambda x: x[0] * x[1], x, mode="forward")
        >>> print(*tangents)
        3.0 2.0
    """

    value: Tree
    shadows: Tree
