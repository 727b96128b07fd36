"""Train a classifier on scikit-learn's handwritten digits, and test it on unseen ones."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import lumigrad as lg
from lumigrad import losses, nn, ops, optim


def main():
    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images / 16, labels, test_size=0.25, stratify=labels, random_state=0
    )
    model = nn.Chain(nn.Dense(64, 128, ops.relu), nn.Dropout(0.2), nn.Dense(128, 10))
    params, state = lg.setup(model, rng=0)
    objective = lg.supervised(losses.cross_entropy, metrics={"accuracy": losses.accuracy})

    start = time.perf_counter()
    trainer = lg.TrainState(model, params, state, optim.Adam(3e-3))
    history = trainer.fit(objective, (train_images, train_labels), epochs=60, batch_size=32)
    seconds = time.perf_counter() - start

    _, stats = trainer.evaluate(objective, (test_images, test_labels))
    print(f"Trained for {trainer.step} steps in {seconds:.2f} s, compilation included")
    print(f"Final training loss: {history.loss[-1]:.4f}")
    print(f"Held-out accuracy: {stats['accuracy']:.1%} of {len(test_labels)} digits")


if __name__ == "__main__":
    main()
