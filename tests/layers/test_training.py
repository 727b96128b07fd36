import numpy as np
import pytest

import lumigrad as lg
from lumigrad import nn, ops, optim
from tests.inputs import normal
from tests.layers.helpers import assert_trees_close

MODEL = nn.Chain(
    nn.Dense(3, 8, bias=False), nn.BatchNorm(8, ops.relu), nn.Dropout(0.25), nn.Dense(8, 1)
)


def objective(model, params, state, batch):
    prediction, state = model(batch[0], params, state)
    return np.mean((prediction - batch[1]) ** 2), state, {"largest": np.max(prediction)}


@pytest.mark.parametrize("backend", ["compiled", "eager", "inplace"])
def test_batch_norm_and_dropout_train_like_a_plain_loop_across_mode_switches(backend):
    optimizer = optim.chain(optim.Accumulate(2), optim.ClipNorm(1.0), optim.AdamW(0.05))
    params, state = lg.setup(MODEL, rng=0, dtype=np.float64)
    trainer = lg.TrainState(MODEL, params, state, optimizer, backend=backend)
    opt_state = optimizer.init(params)

    def loss(params, state, batch):
        value, *rest = objective(MODEL, params, state, batch)
        return value, rest

    for step in range(9):
        switch = lg.testmode if 3 <= step < 6 else lg.trainmode
        state, trainer.state = switch(state), switch(trainer.state)
        batch = normal(6, 3, seed=step), normal(6, 1, seed=100 + step)
        (value, (state, stats)), grads = lg.value_and_grad(loss, has_aux=True)(params, state, batch)
        updates, opt_state = optimizer.update(grads, opt_state, params, step)
        params = params + updates
        assert_trees_close(trainer.train_step(objective, batch), (value, stats))
        assert_trees_close((trainer.params, trainer.state), (params, state))
