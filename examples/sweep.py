"""Another optimizer, and a sweep of its learning rate that stops bad runs early.

python examples/sweep.py FOLDER

All the runs share one compiled step, since the learning rate is an argument of it.
"""

import sys

import optax

import vlmo_jax
from vlmo_jax.configs import demo


def lion(schedule):
    return optax.lion(schedule, b1=0.95, b2=0.98, weight_decay=0.1)


def sweep(config, folder, rates=(3e-4, 1e-4, 1e-6), slack=1.1):
    """A run stops once its loss is `slack` times the lowest that any run had at that step."""
    lowest, results = {}, {}

    def falls_behind(step, metrics):
        if step == 0:  # the start of a fine-tuning has scores, but no loss
            return False
        lowest[step] = min(metrics["loss"], lowest.get(step, metrics["loss"]))
        return metrics["loss"] > slack * lowest[step]

    for rate in rates:
        config.learning_rate = rate
        workdir = f"{folder}/rate_{rate}"
        results[rate] = vlmo_jax.train(config, workdir, optimizer=lion, callbacks=[falls_behind])
    return results


if __name__ == "__main__":
    config = demo.get_config()
    config.loss.update(itm=0.0, mlm=0.0)
    config.steps = 400
    for rate, result in sweep(config, sys.argv[1]).items():
        print(f"rate {rate}: loss {result.history[-1]['loss']:.3f} at step {result.step}")
