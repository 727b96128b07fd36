"""Learn an unknown rate in a stiff reaction system from noisy measurements.

In Robertson's system, A turns slowly into B, which at once reacts on to C or back to A. The rate of
the last reaction is unknown, and B is too scarce to measure.
"""

import numpy as np
from common import make_figure, make_parser, save_figure
from scipy.integrate import solve_ivp

import lumigrad as lg

TRUE_RATE = 1e4
FIRST_GUESS = 1e2
NOISE = 0.01
START = np.array([1.0, 0, 0])
MEASURED = [0, 2]  # A and C


def reactions(t, y, rate):
    slow, fast, back = 0.04 * y[0], 3e7 * y[1] ** 2, rate * y[1] * y[2]
    return np.array([back - slow, slow - fast - back, fast])


def simulate(log_rate, times):
    return lg.odeint(reactions, START, times, np.exp(log_rate), method="stiff")


def residuals(params, times, observed):
    return (simulate(params.log_rate, times)[:, MEASURED] - observed) / NOISE


def main():
    options = make_parser(__doc__).parse_args()
    times = np.append(0, np.logspace(-1, 5, 20 if options.quick else 60))
    truth = solve_ivp(reactions, (0, 1e5), START, "Radau", times, args=(TRUE_RATE,), rtol=1e-8)
    observed = np.random.default_rng(options.seed).normal(truth.y.T[:, MEASURED], NOISE)

    # The logarithm keeps the rate positive, and its steps in proportion to its size.
    fit = lg.least_squares(residuals, {"log_rate": np.log(FIRST_GUESS)}, args=(times, observed))
    print(f"Rate: {np.exp(fit.x.log_rate):.0f} (true {TRUE_RATE:.0f}, guess {FIRST_GUESS:.0f})")
    print(f"Relative standard error: {1 / np.linalg.norm(fit.jac):.4f}")

    figure, axes = make_figure()
    fitted = simulate(fit.x.log_rate, times) * [1, 1e4, 1]
    axes.semilogx(times[1:], fitted[1:], label=["A", "10,000 B", "C"])
    axes.semilogx(times[1:], observed[1:], ".", color="grey")
    axes.set(xlabel="Time", ylabel="Amount")
    axes.legend()
    save_figure(figure, options.output / "kinetics.png")


if __name__ == "__main__":
    main()
