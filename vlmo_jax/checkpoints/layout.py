"""The names in a workdir. They stand apart so that looking at a folder does not import Orbax."""

EXPERIMENT = "experiment.json"  # the training config; it marks a folder as a workdir
LATEST, BEST = "checkpoints", "best"  # the two series of checkpoints
