"""Learns a pendulum's acceleration, exports it, and steps the pendulum in C and in Fortran.

The hosts in surrogate_hosts/ take implicit steps, so they call the network and its Jacobian.
It needs `cc`, and for the Fortran host `gfortran`.
"""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
from common import make_figure, make_parser, save_figure
from scipy.integrate import solve_ivp

import lumigrad as lg
from lumigrad import losses, nn, optim

HOSTS = {"C": ("cc", "pendulum.c"), "Fortran": ("gfortran", "pendulum.F90")}


def acceleration(angle, speed):
    return -np.sin(angle) - 0.2 * speed


def train(epochs, seed):
    x = np.random.default_rng(seed).uniform(-1.5, 1.5, (512, 2))
    model = nn.Chain(nn.Dense(2, 16, np.tanh), nn.Dense(16, 16, np.tanh), nn.Dense(16, 1))
    ts = lg.TrainState(model, *lg.setup(model, rng=seed, dtype=np.float64), optim.Adam(1e-2))
    data = x, acceleration(*x.T)[:, None]
    ts.fit(lg.supervised(losses.mse), data, epochs=epochs, progress=False)
    ts.adjust(lr=1e-3)
    ts.fit(lg.supervised(losses.mse), data, epochs=epochs, progress=False)
    return ts


def run_host(compiler, source, folder):
    """The times and angles that the host prints."""
    source = Path(__file__).resolve().with_name("surrogate_hosts") / source
    # Fortran cannot read a C header, so its preprocessor gets the sizes from the command line.
    headers = "".join((folder / name).read_text() for name in ("force.h", "slope.h"))
    sizes = [f"-D{name}={size}" for name, size in re.findall(r"(\w+_BYTES) (\d+)", headers)]
    options = sizes if source.suffix == ".F90" else ["-I."]
    command = [compiler, *options, source, "force.o", "slope.o", "-lm", "-o", "pendulum"]
    subprocess.run(command, cwd=folder, check=True)
    output = subprocess.check_output(folder.resolve() / "pendulum", text=True)
    return np.loadtxt(output.splitlines()).T


def main():
    options = make_parser(__doc__).parse_args()
    ts, folder = train(1000 if options.quick else 5000, options.seed), options.output
    folder.mkdir(parents=True, exist_ok=True)

    row = np.zeros((1, 2))
    ts.export(row, folder / "force.o")
    params, state = ts.params, ts.state
    lg.export(lg.grad(lambda x: ts.model(x, params, state)[0].sum()), row, folder / "slope.o")

    times = np.linspace(0, 5, 101)
    exact = solve_ivp(
        lambda t, y: [y[1], acceleration(*y)], (0, 5), [1, 0], t_eval=times, rtol=1e-9
    ).y[0]
    figure, axes = make_figure()
    axes.plot(times, exact, label="Exact")
    print(f"Exact: angle at the end {exact[-1]:.6f}")
    for language, (compiler, source) in HOSTS.items():
        if shutil.which(compiler) is None:
            print(f"{language} is left out, since there is no {compiler}")
            continue
        times, angles = run_host(compiler, source, folder)
        axes.plot(times, angles, "--", label=language)
        print(f"{language}: angle at the end {angles[-1]:.6f}")
    axes.set(xlabel="Time", ylabel="Angle")
    axes.legend()
    save_figure(figure, folder / "surrogate.png")


if __name__ == "__main__":
    main()
