"""Recover a flow's viscosity, drag and forcing, through a solver that knows nothing of Lumigrad."""

import numpy as np
from common import make_figure, make_parser, save_figure
from vortices import Flow, random_vorticity

import lumigrad as lg

TRUTH = {"viscosity": 0.02, "drag": 0.1, "amplitude": 1.0}
GUESS = {"viscosity": 0.1, "drag": 0.5, "amplitude": 0.2}
NOISE = 0.02


def main():
    options = make_parser(__doc__).parse_args()
    rng = np.random.default_rng(options.seed)
    flow, steps = (Flow(16), 12) if options.quick else (Flow(32), 60)
    start = random_vorticity(flow, rng)

    def measure(constants):
        """What a sensor at every other point sees, at three times."""
        return flow.run(start, **constants, steps=steps, every=steps // 3)[:, ::2, ::2]

    observed = measure(TRUTH)
    observed += rng.normal(0, NOISE, observed.shape)

    @lg.traceable
    def misfit(logarithms):
        return np.mean((measure(lg.tree.map(np.exp, logarithms)) - observed) ** 2)

    result = lg.minimize(misfit, lg.tree.map(np.log, GUESS))
    found = lg.tree.map(np.exp, result.x)
    print(f"RMS misfit: {np.sqrt(result.fun):.4f} (noise {NOISE})")
    for name, value in found.items():
        print(f"{name.capitalize()}: {value:.4f} (true {TRUTH[name]})")

    figure, panels = make_figure(3)
    fields = {"First guess": measure(GUESS), "Fitted": measure(found), "Observed": observed}
    limit = np.abs(observed[-1]).max()
    for axes, (title, frames) in zip(panels, fields.items(), strict=True):
        axes.imshow(frames[-1], cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(title=title, xticks=[], yticks=[])
    save_figure(figure, options.output / "viscosity.png")


if __name__ == "__main__":
    main()
