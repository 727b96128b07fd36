"""Forecast the chaotic Mackey-Glass series with an LSTM, beside two simple baselines."""

import numpy as np
from common import make_figure, make_parser, save_figure

import lumigrad as lg
from lumigrad import losses, nn, optim

WINDOW = 32
HORIZON = 10
NOISE = 0.01


def mackey_glass(length, delay=17):
    """Euler steps of 0.1 through the delay equation, sampled every two units of time."""
    values = [1.2] * (10 * delay + 1)
    for _ in range(20 * length):
        past = values[-10 * delay - 1]
        values.append(values[-1] + 0.1 * (0.2 * past / (1 + past**10) - 0.1 * values[-1]))
    return np.array(values[-20 * length :: 20])


def make_windows(series):
    """Histories of shape (N, WINDOW, 1), and the values HORIZON samples later, of shape (N, 1)."""
    spans = np.lib.stride_tricks.sliding_window_view(series, WINDOW + HORIZON)
    return spans[:, :WINDOW, None], spans[:, -1:]


def autoregression(histories, targets, new_histories):
    def with_ones(rows):
        return np.column_stack([rows[..., 0], np.ones(len(rows))])

    return with_ones(new_histories) @ np.linalg.lstsq(with_ones(histories), targets)[0]


def main():
    options = make_parser(__doc__).parse_args()
    series = mackey_glass(4000) + np.random.default_rng(options.seed).normal(0, NOISE, 4000)
    series = (series - series[:3000].mean()) / series[:3000].std()
    training, (histories, targets) = make_windows(series[:3000]), make_windows(series[3000:])

    model = nn.Chain(nn.Recurrence(nn.LSTMCell(1, 32)), nn.Dense(32, 1))
    epochs, batch_size = 10 if options.quick else 60, 32
    adam = optim.Adam(optim.CosineDecay(0.01, epochs * len(training[0]) // batch_size))
    trainer = lg.TrainState(model, *lg.setup(model, rng=options.seed), adam)
    trainer.fit(lg.supervised(losses.mse), training, epochs=epochs, batch_size=batch_size)

    forecasts = {
        "last value": histories[:, -1],
        "linear autoregression": autoregression(*training, histories),
        "LSTM": trainer.predict(histories),
    }
    for name, forecast in forecasts.items():
        print(f"Held-out RMS error of the {name}: {np.sqrt(losses.mse(forecast, targets)):.3f}")

    figure, axes = make_figure()
    axes.plot(targets[:120], color="black", label="series")
    for name in ("linear autoregression", "LSTM"):
        axes.plot(forecasts[name][:120], "--", label=name)
    axes.set(xlabel="Held-out sample", title=f"{HORIZON} samples ahead")
    axes.legend()
    save_figure(figure, options.output / "forecast.png")


if __name__ == "__main__":
    main()
