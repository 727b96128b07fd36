"""Results as Markdown tables and a chart."""

import statistics
from pathlib import Path

from .kinds import KINDS
from .suites import SUITES
from .workloads import WORKLOADS, operations

_NAMES = {"lumigrad": "Lumigrad", "torch": "PyTorch", "jax": "JAX"}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}×"


def _title(label: str) -> str:
    library, _, form = label.partition(" ")
    return f"{_NAMES[library]} {form}".strip()


def _ours(row: dict) -> dict | None:
    return next((figures for label, figures in row.items() if label.startswith("lumigrad")), None)


def _lead(row: dict, *peers: str) -> float | None:
    """The time of the fastest form of `peers`, divided by ours."""
    times = [figures["seconds"] for label, figures in row.items() if label.startswith(peers)]
    ours = _ours(row)
    return min(times) / ours["seconds"] if ours and times else None


def _comparison(name: str, row: dict) -> dict:
    cells = {f"{_title(label)}, µs": _number(1e6 * row[label]["seconds"]) for label in row}
    return {**cells, "Fastest peer / ours": _ratio(_lead(row, "torch", "jax"))}


def _threads(name: str, row: dict) -> dict:
    cells = {"Default, µs": row["default"], "One thread, µs": row["one"]}
    cells = {column: _number(1e6 * seconds) for column, seconds in cells.items()}
    return {**cells, "One thread / default": _ratio(row["one"] / row["default"])}


def _per_unit(name: str, row: dict) -> dict:
    step, unit = 1e6 * row["seconds"], 1e9 * row["seconds"] / row["work"]
    return {"Step, µs": _number(step), "Unit of work, ns": _number(unit)}


def _calls(name: str, row: dict) -> dict:
    return {**_comparison(name, row), "PyTorch / ours": _ratio(_lead(row, "torch"))}


def _startup(name: str, row: dict) -> dict:
    return {f"{_title(label)}, s": f"{seconds:.2f}" for label, seconds in row.items()}


def _memory(name: str, row: dict) -> dict:
    return {f"{_title(library)}, MB": _number(peak) for library, peak in row.items()}


def _growth(name: str, row: dict) -> dict:
    once = row["first"] - row["later"]  # recording and compiling, where there is any
    cells = {"Extra in the first call, ms": 1e3 * max(once, 0), "Later, µs": 1e6 * row["later"]}
    if "peak" in row:
        cells["Peak memory, MB"] = row["peak"]
    return {column: _number(value) for column, value in cells.items()}


def _endurance(name: str, row: dict) -> dict:
    return {"Step, µs": _number(1e6 * row["step"]), "Resident, MB": f"{row['resident']:.1f}"}


def _ranks(name: str, row: dict) -> dict:
    one, two = _number(1e6 * row["one"]), _number(1e6 * row["two"])
    return {"One process, µs": one, "Two ranks, µs": two, "Gain": _ratio(row["one"] / row["two"])}


def _steppers(name: str, row: dict) -> dict:
    cells = {label.title(): _number(figure) for label, figure in row.items()}
    return {**cells, "Case / baseline": _ratio(row["case"] / row["baseline"])}


def _shapes(name: str, row: dict) -> dict:
    cells = {f"{label.title()}, µs": _number(1e6 * seconds) for label, seconds in row.items()}
    return {**cells, "Case / baseline": _ratio(row["case"] / row["baseline"])}


def _tables(name: str, row: dict) -> dict:
    cells = {}
    for key, title in (("default", "score"), ("searched", "best score")):
        cells |= {f"{library}, {title}": f"{row[library][key]:.3f}" for library in row}
    ours, theirs = (row[library]["seconds"] for library in ("Lumigrad", "scikit-learn"))
    times = {"Lumigrad, s": _number(ours), "scikit-learn, s": _number(theirs)}
    return {**cells, **times, "Lead": _ratio(theirs / ours)}


def _odes(name: str, row: dict) -> dict:
    cells = {}
    for library, run in row.items():
        cells[f"{library}, µs"] = _number(1e6 * run["seconds"])
        cells[f"{library}, rtol"] = f"{run['rtol']:.0e}"
    if "diffrax" in row:
        cells["Lead"] = _ratio(row["diffrax"]["seconds"] / row["Lumigrad"]["seconds"])
    return cells


def _exported(name: str, row: dict) -> dict:
    titles = {"default": "Object", "native": 'Object for "native"', "onnx": "ONNX Runtime"}
    cells = {f"{title}, µs": _number(1e6 * row[key]) for key, title in titles.items()}
    return cells | {
        f"ONNX / {key}": _ratio(row["onnx"] / row[key]) for key in ("default", "native")
    }


_CELLS = {
    "exported": _exported,
    **dict.fromkeys(("steps", "eager", "predict", "sweep", "avx2"), _comparison),
    **dict.fromkeys(("scaling", "loops"), _growth),
    **dict.fromkeys(("batches", "solves"), _per_unit),
    "threads": _threads,
    "calls": _calls,
    "startup": _startup,
    "memory": _memory,
    "endurance": _endurance,
    "ranks": _ranks,
    "steppers": _steppers,
    "shapes": _shapes,
    "tables": _tables,
    "odes": _odes,
}


def _shares_of_peak(results: dict) -> dict:
    peaks = {int(cores): row["GFLOP/s"] for cores, row in results["peak"]["rows"].items()}
    rows = {
        f"NumPy's product on {cores}": {"Cores": str(cores), "GFLOP/s": _number(peak)}
        for cores, peak in peaks.items()
    }
    for name, row in results.get("steps", {}).get("rows", {}).items():
        if (ours := _ours(row)) and ours["cores"] in peaks and WORKLOADS[name].kind not in KINDS:
            rate = operations(WORKLOADS[name]) / ours["seconds"] / 1e9
            share = f"{rate / peaks[ours['cores']]:.0%}"
            rows[name] = {"Cores": str(ours["cores"]), "GFLOP/s": _number(rate), "Share": share}
    return rows


def _summary(rows: dict) -> str:
    leads = {name: lead for name, row in rows.items() if (lead := _lead(row, "torch", "jax"))}
    if len(leads) < 2:
        return ""
    best, worst = (choose(leads, key=leads.get) for choose in (max, min))
    mean = statistics.geometric_mean(leads.values())
    return (
        f"\nThe geometric mean of {len(leads)} is {_ratio(mean)}, the best {_ratio(leads[best])} "
        f"(`{best}`), and the worst {_ratio(leads[worst])} (`{worst}`).\n"
    )


def table(results: dict, suite: str) -> str:
    if suite == "peak":
        rows = _shares_of_peak(results)
    else:
        rows = {name: _CELLS[suite](name, row) for name, row in results[suite]["rows"].items()}
    columns = list(dict.fromkeys(key for cells in rows.values() for key in cells if cells[key]))
    columns.sort(key=lambda column: " / " in column)  # ratios come last
    lines = [["", *columns], ["---", *["---:"] * len(columns)]]
    lines += [[name, *(cells.get(key, "") for key in columns)] for name, cells in rows.items()]
    lines += [[name, "failed", *[""] * (len(columns) - 1)] for name in results[suite]["failed"]]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    summary = _summary(results[suite]["rows"]) if _CELLS.get(suite) is _comparison else ""
    return f"### {SUITES[suite].__doc__}\n\n{body}\n{summary}"


def markdown(results: dict) -> str:
    measured = [suite for suite in SUITES if suite in results]
    machines = dict.fromkeys(results[suite]["machine"] for suite in measured)
    return "\n".join([*(f"{line}\n" for line in machines), *(table(results, s) for s in measured)])


def draw_chart(results: dict, path: Path) -> None:
    """Our lead over each peer's best form, for each workload of the suite `steps`."""
    from matplotlib.figure import Figure

    rows = results["steps"]["rows"]
    figure = Figure(figsize=(7.5, 1.3 + 0.34 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for peer, shift, colour in (("torch", -0.2, "#d9822b"), ("jax", 0.2, "#2b6cb0")):
        leads = {i + shift: _lead(row, peer) for i, row in enumerate(rows.values())}
        leads = {place: lead for place, lead in leads.items() if lead}
        if leads:
            lengths = [lead - 1 for lead in leads.values()]
            bars = axes.barh(list(leads), lengths, 0.38, left=1, color=colour, label=_NAMES[peer])
            axes.bar_label(bars, [f"{lead:.1f}×" for lead in leads.values()], padding=3, fontsize=8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(which="minor", labelbottom=False)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.margins(x=0.1, y=0.02)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(_summary(rows).strip().replace("`", ""), fontsize=8)
    axes.set_xlabel("The peer's time for a training step, divided by Lumigrad's")
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=150)
