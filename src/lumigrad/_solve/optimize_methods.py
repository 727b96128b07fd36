"""The methods of lg.minimize, and the options that each takes."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from .._core.errors import ArgumentError
from .._core.tracebacks import warn
from .broyden import MOST_PARAMETERS


class MethodTraits(NamedTuple):
    tolerances: dict[str, float]  # each is the dtype's precision to this power
    stalled: tuple[int, ...]  # the statuses that mean "no step made any progress"
    options: str  # besides its tolerances, `tol` and `maxiter`
    curvature: str | None = None  # SciPy's name for the second derivative that it wants
    takes_bounds: bool = False
    takes_constraints: bool = False


_GRADIENT = {"gtol": 2 / 3}
_SEARCH = "c1 c2 disp return_all"
_TRUST = "initial_trust_radius max_trust_radius eta disp return_all"
METHODS = {
    "L-BFGS-B": MethodTraits(
        {"ftol": 2, "gtol": 1}, (2,), "maxcor maxfun maxls disp iprint", takes_bounds=True
    ),
    "BFGS": MethodTraits(_GRADIENT, (2,), f"{_SEARCH} norm xrtol hess_inv0"),
    "SSBroyden": MethodTraits(_GRADIENT, (2,), "c1 c2"),
    "CG": MethodTraits(_GRADIENT, (2,), f"{_SEARCH} norm"),
    "TNC": MethodTraits(
        {"ftol": 2, "xtol": 1, **_GRADIENT},
        (4, 6),
        "maxfun scale offset maxCGit eta stepmx accuracy minfev rescale disp mesg_num",
        takes_bounds=True,
    ),
    "SLSQP": MethodTraits(
        {"ftol": 1}, (8,), "disp iprint", takes_bounds=True, takes_constraints=True
    ),
    "Newton-CG": MethodTraits({"xtol": 2 / 3}, (2,), _SEARCH, "hessp"),
    "trust-ncg": MethodTraits(_GRADIENT, (2,), _TRUST, "hessp"),
    "trust-krylov": MethodTraits({"gtol": 1 / 2}, (2,), f"{_TRUST} inexact", "hessp"),
    "trust-constr": MethodTraits(
        {"xtol": 1, "gtol": 1.5, "barrier_tol": 1},
        (),
        "sparse_jacobian initial_constr_penalty initial_tr_radius initial_barrier_parameter "
        "initial_barrier_tolerance factorization_method disp verbose",
        "hessp",
        takes_bounds=True,
        takes_constraints=True,
    ),
    "trust-exact": MethodTraits(_GRADIENT, (2,), f"{_TRUST} subproblem_maxiter", "hess"),
    "dogleg": MethodTraits(_GRADIENT, (2,), _TRUST, "hess"),
}
# With constraints, SciPy takes finite differences of those, and these options then count.
_DIFFERENCES = ("eps", "finite_diff_rel_step", "workers")


def chosen_method(method: str | None, size: int, bounded: bool, constrained: bool) -> str:
    """The name in METHODS of a method that can do the job."""
    if method is None:
        return "SLSQP" if constrained else "L-BFGS-B"
    name = next((known for known in METHODS if known.lower() == str(method).lower()), None)
    if name is None:
        raise ArgumentError(
            f"minimize: expected a gradient method ({', '.join(METHODS)}), got {method!r}."
        )
    for what, given in (("constraints", constrained), ("bounds", bounded)):
        able = [known for known, traits in METHODS.items() if getattr(traits, f"takes_{what}")]
        if given and name not in able:
            raise ArgumentError(
                f"minimize: {name} cannot honour {what}. Use one of {', '.join(able)}."
            )
    if name == "SSBroyden" and size > MOST_PARAMETERS:
        raise ArgumentError(
            f"minimize: SSBroyden keeps a dense matrix, and takes at most {MOST_PARAMETERS:,} "
            f"parameters, got {size:,}. Use method='L-BFGS-B'."
        )
    return name


def checked_options(name: str, options: dict[str, object], constrained: bool) -> dict[str, object]:
    traits = METHODS[name]
    known = ["maxiter", "tol", *traits.tolerances, *traits.options.split()]
    known += _DIFFERENCES if constrained else ()
    needless = ("jac", "hess", "hessp", *_DIFFERENCES)
    return known_options(options, known, needless, f"minimize: {name}")


def known_options(
    options: dict[str, object], known: Collection[str], needless: Collection[str], who: str
) -> dict[str, object]:
    """The options that are `known`, with a warning for each of the others. The `needless` ones are
    for approximating derivatives."""
    for key in options:
        if key in known:
            continue
        if key in needless:
            warn_of_option(f"{who} ignores {key!r}, since it has exact derivatives. Leave it out.")
        else:
            warn_of_option(
                f"{who} has no option {key!r}, and ignores it. It takes {', '.join(known)}."
            )
    return {key: value for key, value in options.items() if key in known}


def warn_of_option(message: str) -> None:
    """In SciPy's category, so that a filter written for SciPy's own warning applies."""
    from scipy.optimize import OptimizeWarning

    warn(message, OptimizeWarning)
