"""The files by which sentence-transformers gets our vectors from a folder for transformers."""

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pretrained.exporter import Json
from vlmo_jax.pretrained.sentence_encoder import MODEL_OPTIONS, MODULES, OPTIONS

# A model that names an earlier release, or none, is taken to strip a text's outer spaces.
DESCRIPTION = {MODEL_OPTIONS: {"__version__": {"sentence_transformers": "5.4.0"}}}


def sentence_transformers_files(config: ModelConfig) -> Json:
    """The content of each, by its name."""
    if not config.vision:
        return _modules("Transformer", "Pooling", "Normalize") | _pooling(config) | DESCRIPTION
    if config.text:
        methods = {"text": "get_text_features", "image": "get_image_features"}
    else:
        methods = {"image": "forward"}
    options: Json = {
        "modality_config": {
            modality: {"method": method, "method_output_name": "pooler_output"}
            for modality, method in methods.items()
        },
        "module_output_name": "sentence_embedding",
    }
    if config.text and not config.text.mask_padding:
        # SigLIP attends to its padding, and that library would pad only to the longest text.
        padding = {"padding": "max_length", "max_length": config.text.length}
        options["processing_kwargs"] = {"text": padding}
    return _modules("Transformer", "Normalize") | {OPTIONS: options} | DESCRIPTION


def _modules(*kinds: str) -> Json:
    return {
        MODULES: [
            {
                "idx": number,
                "name": str(number),
                "path": f"{number}_{kind}" if number else "",
                "type": f"sentence_transformers.models.{kind}",
            }
            for number, kind in enumerate(kinds)
        ]
    }


def _pooling(config: ModelConfig) -> Json:
    """Only this file can say how a text model is pooled."""
    mean = config.text_side.pooling == "mean"
    return {
        "1_Pooling/config.json": {
            "word_embedding_dimension": config.text_stack.width,
            "pooling_mode_cls_token": not mean,
            "pooling_mode_mean_tokens": mean,
        }
    }
