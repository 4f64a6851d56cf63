"""Takes 20 steps as train.py would, and saves the first gradient and each loss."""

import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
from jax.experimental.multihost_utils import process_allgather

from vlmo_jax.commands.train import parse
from vlmo_jax.distributed.hosts import is_leader
from vlmo_jax.training.run import Run

config, flags = parse(sys.argv[1:])
flags.join_hosts()
run, losses = Run(config, Path(flags.values.workdir)), []
state, _ = run.first_state()
with closing(run.batches(state)) as batches:
    for batch in islice(batches, 20):
        state, metrics = run.step(state, batch, config.seed)
        if not losses:  # Adam's first moment is now a tenth of the gradient
            moments = process_allgather(state.optimizer[1][0].mu, tiled=True)
            gradient = {path: 10 * moment for path, moment in moments.items()}
        losses.append(float(metrics["loss"]))
if is_leader():
    np.savez(run.folder / "steps.npz", losses=losses, **gradient)
