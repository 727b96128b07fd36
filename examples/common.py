"""The command line and the plot file that the examples share."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="train briefly, to a rougher result")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("build/examples"),
        help="the folder for the plot and other files (default: %(default)s)",
    )
    return parser


def make_figure(columns=1):
    figure = Figure(figsize=(4.5 * columns, 3.6), layout="constrained")
    return figure, figure.subplots(1, columns)


def save_figure(figure, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
    print(f"Saved {path}")
