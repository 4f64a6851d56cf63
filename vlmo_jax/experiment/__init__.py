"""From a config and checkpoints to a model, objectives and an optimizer."""
