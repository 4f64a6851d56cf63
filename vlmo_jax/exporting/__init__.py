"""A model in the formats of other libraries, and the mixing of two models' weights."""

FORMATS = ("vlmo", "transformers", "onnx")
