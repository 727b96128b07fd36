"""Label the nodes of a graph from a few known labels, with a message-passing network.

Each node's own features say little about its region, but its neighbours mostly share that region.
"""

import numpy as np
from common import make_figure, make_parser, save_figure
from scipy.spatial import KDTree

import lumigrad as lg
from lumigrad import losses, nn, ops, optim

REGIONS, FEATURES, WIDTH, NEIGHBOURS = 4, 8, 16, 8


@nn.compact(message=nn.Dense(WIDTH, WIDTH), norm=nn.LayerNorm(WIDTH, ops.relu))
def graph_convolution(m, nodes, edges):
    """Each node takes the mean of the messages along the edges that end at it."""
    senders, receivers = edges
    return m.norm(ops.scatter("mean", m.message(nodes)[senders], receivers, size=len(nodes)))


@nn.compact(
    encode=nn.Dense(FEATURES, WIDTH),
    rounds=[graph_convolution] * 3,
    drop=nn.Dropout(0.2),
    decode=nn.Dense(WIDTH, REGIONS),
)
def network(m, features, edges):
    nodes = m.encode(features)
    for convolve in m.rounds:
        nodes = convolve(m.drop(nodes), edges)
    return m.decode(nodes)


def make_graph(count, rng):
    """Points in a disc of spiral regions. Each has an edge from itself and its nearest others."""
    radius, angle = np.sqrt(rng.uniform(size=count)), rng.uniform(0, 2 * np.pi, count)
    points = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    labels = ((angle + 2 * radius) * REGIONS / (2 * np.pi)).astype(int) % REGIONS
    features = np.eye(REGIONS, FEATURES)[labels] + rng.normal(size=(count, FEATURES))
    senders = KDTree(points).query(points, NEIGHBOURS + 1)[1].ravel()
    edges = np.stack([senders, np.repeat(np.arange(count), NEIGHBOURS + 1)])
    return points, features, edges, labels


def objective(model, params, state, batch):
    graph, labels, known = batch
    logits, state = model(graph, params, state)
    return losses.cross_entropy(logits, labels, sample_weight=known), state, {}


def main():
    options = make_parser(__doc__).parse_args()
    rng = np.random.default_rng(options.seed)
    count, epochs = (1000, 60) if options.quick else (4000, 150)
    points, features, edges, labels = make_graph(count, rng)
    known = rng.uniform(size=count) < 0.15

    figure, panels = make_figure(2)
    self_loops = np.tile(np.arange(count), (2, 1))
    for axes, name, links in zip(panels, ("without", "with"), (self_loops, edges), strict=True):
        trainer = lg.TrainState(network, *lg.setup(network, rng=options.seed), optim.Adam(0.01))
        # With no batch_size, each step takes the whole graph.
        trainer.fit(objective, ((features, links), labels, known), epochs=epochs)
        guesses = trainer.predict((features, links)).argmax(axis=1)
        accuracy = np.mean(guesses[~known] == labels[~known])
        print(f"Accuracy on unlabelled nodes {name} edges: {accuracy:.3f}")
        axes.scatter(*points.T, c=guesses, s=5, cmap="tab10", vmin=0, vmax=10)
        axes.set(title=f"Predicted regions {name} edges", aspect="equal", xticks=[], yticks=[])
    save_figure(figure, options.output / "graph.png")


if __name__ == "__main__":
    main()
