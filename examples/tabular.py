"""Regression from a DataFrame: train, stop early, save, and predict in another process.

The table is synthetic: Friedman's first function of five columns, with noise and two idle columns.
"""

import subprocess
import sys

import numpy as np
import pandas as pd
from common import make_figure, make_parser, save_figure

import lumigrad as lg
from lumigrad import losses, nn, ops, optim

FEATURES = list("abcdefg")


def hidden_layer(inputs, outputs):
    return nn.Chain(nn.Dense(inputs, outputs), nn.BatchNorm(outputs, ops.relu), nn.Dropout(0.05))


# The first batch norm standardises the columns, so the saved state holds their scales too.
MODEL = nn.Chain(nn.BatchNorm(7), hidden_layer(7, 64), hidden_layer(64, 64), nn.Dense(64, 1))


def make_table(rng, rows):
    a, b, c, d, e, *_ = columns = rng.uniform(size=(len(FEATURES), rows))
    table = pd.DataFrame(columns.T * [1, 10, 100, 1000, 1, 10, 100], columns=FEATURES)
    signal = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return table.assign(target=signal + rng.normal(size=rows))


def train(table, epochs, seed):
    trainer = lg.TrainState(MODEL, *lg.setup(MODEL, rng=seed), optim.Adam(3e-3))
    history = trainer.fit(
        lg.supervised(losses.mse),
        (table[FEATURES], table[["target"]]),
        epochs=epochs,
        batch_size=64,
        validation=0.2,
        rng=seed,
        callbacks=[lg.EarlyStopping(patience=20)],
    )
    return trainer, history


def predict_from_files(folder):
    saved, rows = lg.load(folder / "tabular.safetensors"), pd.read_csv(folder / "tabular.csv")
    rows["prediction"] = lg.predict(MODEL, rows[FEATURES], saved["params"], saved["state"])[:, 0]
    rows.to_csv(folder / "tabular.csv", index=False)


def linear_prediction(training, test):
    weights, *_ = np.linalg.lstsq(training[FEATURES].assign(one=1), training.target)
    return test[FEATURES].assign(one=1) @ weights


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--predict", action="store_true", help="only predict, from the saved files")
    options = parser.parse_args()
    if options.predict:
        predict_from_files(options.output)
        return

    rng = np.random.default_rng(options.seed)
    table, test = make_table(rng, 5000), make_table(rng, 1000)
    trainer, history = train(table, 20 if options.quick else 500, options.seed)
    print(
        f"Trained for {len(history.loss)} epochs; epoch {np.argmin(history.val_loss) + 1} is kept"
    )

    options.output.mkdir(parents=True, exist_ok=True)
    trainer.save(options.output / "tabular.safetensors")
    test[FEATURES].to_csv(options.output / "tabular.csv", index=False)
    subprocess.run([sys.executable, __file__, "--predict", "--output", options.output], check=True)

    figure, axes = make_figure()
    for name, prediction in {
        "linear model": linear_prediction(table, test),
        "network": pd.read_csv(options.output / "tabular.csv").prediction,
    }.items():
        error = np.sqrt(np.mean((prediction - test.target) ** 2))
        print(f"Held-out RMS error of the {name}: {error:.3f}")
        axes.plot(test.target, prediction, ".", markersize=3, label=name)
    axes.set(xlabel="Target", ylabel="Prediction")
    axes.legend()
    save_figure(figure, options.output / "tabular.png")


if __name__ == "__main__":
    main()
