"""ViSTA: a ViT and a BERT, with scene text aggregated through the fusion token.

Presets: s, b or l, for pre-training; the same with ",ctc", ",flickr30k" or ",coco", for
fine-tuning; tiny, on rendered signs; small, which learns to read titles on a CPU; and siglip, which
adds the words that OCR reads to SigLIP's vectors, also on a CPU.

The release has no training code. What is marked "unconfirmed" was not checked against the paper.
"""

from ml_collections import ConfigDict

from vlmo_jax import UserError, base_config
from vlmo_jax.experiment.config import shipped

# The release gives ViSTA-S's sizes. Which weights it starts from, and B and L, are unconfirmed.
TOWERS = {
    "s": ("facebook/deit-small-patch16-224", "google/bert_uncased_L-4_H-256_A-4", 224),
    "b": ("google/vit-base-patch16-384", "google-bert/bert-base-uncased", 384),
    "l": ("google/vit-large-patch16-384", "google-bert/bert-base-uncased", 384),
}
FINE_TUNING = {"ctc": "flickr30k,textcaps,ctc", "flickr30k": "flickr30k", "coco": "coco"}


@shipped
def get_config(preset: str = "s") -> ConfigDict:
    size, _, benchmark = preset.partition(",")
    on_a_cpu = {"tiny": _tiny, "small": _small, "siglip": _siglip}
    if preset in on_a_cpu:
        return on_a_cpu[preset]()
    if size not in TOWERS or benchmark not in ("", *FINE_TUNING):
        raise UserError(
            f"Unknown preset {preset!r}. Choose tiny, small, siglip, or one of s, b, l, "
            f"followed for fine-tuning by a comma and one of {', '.join(FINE_TUNING)}."
        )
    config = base_config()
    config.init_from, config.init_text_from, config.image_size = TOWERS[size]
    config.model.update(text_length=40, embedding_width=256)
    config.scene_text.update(layers=4, length=30, gated=False)
    # The release flips, and crops 224 pixels out of 256.
    config.augmentation.update(flip=True, min_area=0.6)
    # From here on all is unconfirmed, but for the datasets of ViSTA-S.
    config.loss.update(itc=0.9, ftc=0.1)
    config.learning_rate = 1e-4
    config.batch_size = 512
    config.epochs = 80
    # COCO is left out, since its training set holds CTC's test pictures.
    config.dataset = "visual_genome" if size == "s" else "sbu,cc3m,visual_genome"
    if benchmark:  # `init_from` has to name the pre-trained model
        config.update(dataset=FINE_TUNING[benchmark], epochs=10, init_from="", init_text_from="")
        config.scene_text.gated = None
    return config


def _tiny() -> ConfigDict:
    config = base_config("tiny")
    config.update(dataset="scenes_signs", tokenizer="learn", image_size=32, augment=False)
    config.update(steps=1800, batch_size=32, learning_rate=7e-4, eval_every=450)
    config.model.update(patch_size=16, text_length=16, text_pooling="mean")
    config.optimizer.clip_norm = 1.0
    config.loss.update(itc=0.5, ftc=0.5)  # from random weights, 0.1 is too weak to teach reading
    config.scene_text.update(layers=2, encoder_layers=1, length=8)
    return config


def _small() -> ConfigDict:
    """Both text encoders are one frozen MiniLM, so words never seen in training still match."""
    config = base_config("tiny")
    config.update(dataset="scenes_posters", image_size=32, augment=False)
    config.init_text_from = "sentence-transformers/all-MiniLM-L6-v2"
    config.model.update(width=384, heads=6, layers=2, patch_size=16, text_length=16)
    config.scene_text.update(layers=1, length=30, ranking="switch")
    config.loss.update(itc=0.1, ftc=0.9)
    config.update(steps=600, batch_size=64, learning_rate=5e-4, eval_every=200, log_every=20)
    config.optimizer.update(freeze=("word_embedding/", "text_stack/"), clip_norm=1.0)
    return config


def _siglip() -> ConfigDict:
    """SigLIP stays as it is, so a picture without words keeps its vector. One matrix is learned."""
    config = base_config()
    config.update(init_from="google/siglip-base-patch16-224", dataset="scenes_far_signs")
    config.scene_text.late = True
    config.loss.ftc = 1.0
    config.optimizer.update(freeze=("^(?!fusion_projection/)",), clip_norm=1.0)
    config.update(steps=16, batch_size=32, learning_rate=3e-5, augment=False, log_every=4)
    return config
