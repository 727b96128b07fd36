"""Tell three made-up languages apart from words of unequal length, with `nn.Padded`.

Each language is a Markov chain in which all letters are equally common, so only their order tells.
"""

import numpy as np
from common import make_figure, make_parser, save_figure

import lumigrad as lg
from lumigrad import losses, nn, optim

LANGUAGES, LETTERS, LONGEST = 3, 8, 30

MODEL = nn.Chain(
    nn.Embedding(LETTERS, 16),
    nn.Bidirectional(nn.GRUCell(16, 32), return_sequence=False),
    nn.Dense(64, LANGUAGES),
)


def make_languages(rng):
    """For each language and letter, the chances of the next letter."""
    favourites = np.eye(LETTERS)[[rng.permutation(LETTERS) for _ in range(LANGUAGES)]]
    return 0.4 * favourites + 0.6 / LETTERS


def make_words(languages, count, rng):
    labels = rng.integers(LANGUAGES, size=count)
    letters = [rng.integers(LETTERS, size=count)]
    for _ in range(LONGEST - 1):
        letters.append(rng.multinomial(1, languages[labels, letters[-1]]).argmax(axis=1))
    words = [row[: rng.integers(2, LONGEST + 1)] for row in np.transpose(letters)]
    return nn.Padded.from_list(words), labels


def likeliest_language(languages, word):
    """The best guess that can be made, by someone who knows the chains."""
    return np.log(languages[:, word[:-1], word[1:]]).sum(axis=1).argmax()


def main():
    options = make_parser(__doc__).parse_args()
    rng = np.random.default_rng(options.seed)
    languages = make_languages(rng)
    count, epochs, batch_size = (4000, 3, 50) if options.quick else (20_000, 5, 50)
    training, (words, labels) = make_words(languages, count, rng), make_words(languages, 3000, rng)

    adam = optim.Adam(optim.CosineDecay(0.01, epochs * count // batch_size))
    trainer = lg.TrainState(MODEL, *lg.setup(MODEL, rng=options.seed), adam)
    objective = lg.supervised(losses.cross_entropy)
    trainer.fit(objective, training, epochs=epochs, batch_size=batch_size)

    guesses = {
        "network": trainer.predict(words).argmax(axis=1),
        "true chains": [likeliest_language(languages, word) for word in words],
    }
    figure, axes = make_figure()
    lengths = np.unique(words.lengths)
    for name, guess in guesses.items():
        right = guess == labels
        print(f"Held-out accuracy of the {name}: {right.mean():.3f}")
        axes.plot(lengths, [right[words.lengths == n].mean() for n in lengths], label=name)
    axes.set(xlabel="Letters in the word", ylabel="Held-out accuracy")
    axes.legend()
    save_figure(figure, options.output / "sequences.png")


if __name__ == "__main__":
    main()
