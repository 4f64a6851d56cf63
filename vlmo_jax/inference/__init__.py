"""`load`, and the model object that users hold."""
