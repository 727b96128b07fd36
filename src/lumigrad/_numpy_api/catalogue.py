"""The list of supported functions, read from the tables of rules.

`python -m lumigrad._numpy_api.catalogue` prints it as the manual has it.
"""

from collections import defaultdict

from .dispatch import FUNCTIONS, display_name
from .products import GENERALIZED_UFUNCS
from .ufunc_rules import NUMPY_RULES, SCIPY_RULES

# By the module that has the rule.
_FAMILIES = {
    "elementwise": "Choosing and rounding",
    "complex_numbers": "Complex numbers",
    "fourier": "Fourier transforms",
    "reductions": "Reductions and running totals",
    "statistics": "Statistics",
    "sets": "Sets and histograms",
    "sorting": "Sorting and order statistics",
    "products": "Products",
    "einsum": "Products",
    "linalg": "Linear algebra",
    "norms": "Linear algebra",
    "diagonals": "Diagonals and triangles",
    "taking": "Taking and putting",
    "shapes": "Views and queries",
    "joining": "Joining, splitting and repeating",
    "padding": "Padding and windows",
    "calculus": "Calculus and polynomials",
    "creation": "Creation",
}


def supported_functions() -> dict[str, list[str]]:
    """Dotted names, by family."""
    families = defaultdict(list)
    families["Ufuncs"] = [f"np.{name}" for name in NUMPY_RULES]
    families["SciPy's ufuncs"] = [f"scipy.special.{name}" for name in SCIPY_RULES]
    families["Products"] = [f"np.{name}" for name in GENERALIZED_UFUNCS]
    for function, rule in FUNCTIONS.items():
        families[_FAMILIES[rule.__module__.rpartition(".")[2]]].append(display_name(function))
    order = dict.fromkeys(["Ufuncs", "SciPy's ufuncs", *_FAMILIES.values()])
    return {family: sorted(families[family]) for family in order}


def markdown_table() -> str:
    rows = ["| Family | Functions |", "|---|---|"]
    for family, names in supported_functions().items():
        short = [name.removeprefix("np.").removeprefix("scipy.special.") for name in names]
        rows.append(f"| {family} | {', '.join(f'`{name}`' for name in short)} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(markdown_table())
