"""The names in a workdir. They stand apart so that looking at a folder does not import Orbax."""

EXPERIMENT = "experiment.json"  # the training config; it marks a folder as a workdir
LATEST, BEST = "checkpoints", "best"  # the two series of checkpoints
START = "start.json"  # the provenance of the model that the run began with
METRICS = "metrics.jsonl"
VAL_PREFIX = "val/"  # of a validation score's name in that file
