"""The model cards of exports in other formats. The tests run the programs in them."""

from collections.abc import Sequence

from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.card import model_card, python_block
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.objectives.heads import heads_of, weights_of_other_heads
from vlmo_jax.pipeline.scene_text import SHORTEST_WORD

LOAD_TRANSFORMERS = """\
import torch
from transformers import AutoModel, AutoProcessor

folder = "."  # this folder, or its hub id
model = AutoModel.from_pretrained(folder)
"""
PICTURES = """

def read(file):  # upright, and with white under transparent parts
    picture = ImageOps.exif_transpose(Image.open(file)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


pictures = [read("photo.jpg")]
"""
TEXTS = 'texts = ["A dog on a beach"]\n'
PAIR = """\
inputs = processor(images=pictures, text=texts, return_tensors="pt")
outputs = model(**inputs)
image_vectors, text_vectors = outputs.image_embeds, outputs.text_embeds
"""
VISION_TOWER = """\
outputs = model(**processor(images=pictures, return_tensors="pt"))
image_vectors = torch.nn.functional.normalize(outputs.pooler_output)
"""
TEXT_TOWER = """\
inputs = processor(texts, padding=True, truncation=True, return_tensors="pt")
tokens = model(**inputs).last_hidden_state
text_vectors = torch.nn.functional.normalize({pooled})
"""
POOLED = {"first": "tokens[:, 0]", "mean": "(tokens * inputs.attention_mask[..., None]).sum(1)"}
SENTENCE_TRANSFORMERS = """\
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(folder{options})
"""

ONNX_PICTURES = """\
def fit(picture):
{fit}


pixels = np.stack([{fitted} for picture in pictures])
"""
AS_BYTES = 'fit(picture.convert("RGB"))'
AS_FLOATS = 'np.dstack([fit(band.convert("F")) for band in picture.convert("RGB").split()])'
SQUASH = "    return np.asarray(picture.resize(({size}, {size}), Image.Resampling.{resampling}))"
CROP = """\
    width, height = ({short} * side // min(picture.size) for side in picture.size)
    left, top = {whole}((width - {size}) / 2), {whole}((height - {size}) / 2)
    picture = picture.resize((width, height), Image.Resampling.{resampling})
    return np.asarray(picture.crop((left, top, left + {size}, top + {size})))"""
ONNX_OCR = """\
# From OCR, for each picture: its words, and their boxes (x0, y0, x1, y1) in shares of its size.
scene_text = [[("EXIT", (0.1, 0.2, 0.5, 0.4))]]
reader = Tokenizer.from_file(f"{folder}/scene_text_tokenizer.json")
reader.encode_special_tokens = True
"""
ONNX_LATE_FUSION = """\
rows, boxes = [], np.zeros((len(scene_text), reader.padding["length"], 4), np.float32)
for number, each in enumerate(scene_text):
    words = {{}}  # each once, the tallest first
    for text, box in sorted(each, key=lambda word: word[1][1] - word[1][3]):
        for word in text.split():
            if len(word) >= {shortest} and any(map(str.isalnum, word)):
                words.setdefault(word.lower(), (word, box))
    rows.append(reader.encode(" ".join({prompt!r} + [word for word, _ in words.values()])))
    for place, (_, box) in zip(range(boxes.shape[1]), words.values()):
        boxes[number, place] = box if any(box) else (0, 0, 1, 1)
inputs["ocr_input_ids"] = np.int32([row.ids for row in rows])
inputs["ocr_attention_mask"] = np.int32([row.attention_mask for row in rows])
inputs["ocr_boxes"] = boxes
inputs["ocr_found"] = boxes.any(axis=(1, 2))
"""
ONNX_SCENE_TEXT = """\
rows = [reader.encode([word for word, _ in each], is_pretokenized=True) for each in scene_text]
mask = np.int32([row.attention_mask for row in rows])
boxes = [
    [(0, 0, 1, 1) if n is None else each[n][1] for n in row.word_ids]
    for row, each in zip(rows, scene_text)
]
inputs["ocr_input_ids"] = np.int32([row.ids for row in rows])
inputs["ocr_attention_mask"] = mask
inputs["ocr_boxes"] = np.float32(boxes * mask[..., None])
inputs["ocr_found"] = np.array([any(n is not None for n in row.word_ids) for row in rows])
"""
ONNX_TEXTS = """\
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")  # it pads and cuts by itself
tokenizer.encode_special_tokens = True  # "[SEP]" in a text is only text
rows = tokenizer.encode_batch(texts)
inputs = {
    "input_ids": np.int32([row.ids for row in rows]),
    "attention_mask": np.int32([row.attention_mask for row in rows]),
}
(text_vectors,) = InferenceSession(f"{folder}/text.onnx").run(None, inputs)
"""


def transformers_card(bundle: Bundle, model_class: str, notes: Sequence[str]) -> str:
    config = bundle.config
    if config.vision:
        program = "from PIL import Image, ImageOps\n" + LOAD_TRANSFORMERS
        program += 'processor = AutoProcessor.from_pretrained(folder, backend="pil")\n' + PICTURES
        program += TEXTS + PAIR if config.text else VISION_TOWER
    else:
        program = LOAD_TRANSFORMERS + "processor = AutoProcessor.from_pretrained(folder)\n" + TEXTS
        program += TEXT_TOWER.format(pooled=POOLED[config.text_side.pooling])
    usage = [
        python_block(program),
        *notes,
        *_about_scores(bundle),
        "sentence-transformers gives the same vectors:",
        python_block(_sentence_transformers(config)),
    ]
    return model_card(bundle, "transformers", {"Class": f"`{model_class}`"}, usage)


def _sentence_transformers(config: ModelConfig) -> str:
    options = ', processor_kwargs={"backend": "pil"}' if config.vision else ""
    program = SENTENCE_TRANSFORMERS.format(options=options)
    program += "image_vectors = model.encode(pictures)\n" if config.vision else ""
    return program + ("text_vectors = model.encode(texts)\n" if config.text else "")


def onnx_card(bundle: Bundle, signatures: dict[str, str], int8_cosines: dict[str, float]) -> str:
    """By file: its inputs and output, and its cosine with the model if it is quantised."""
    config = bundle.config
    program = "import numpy as np\nfrom onnxruntime import InferenceSession\n"
    program += "from PIL import Image, ImageOps\n" if config.vision else ""
    program += "from tokenizers import Tokenizer\n" if config.text else ""
    program += '\nfolder = "."\n'
    if config.vision:
        program += f"{PICTURES}\n\n{_onnx_pictures(config)}"
    if config.text:
        program += f"\n{TEXTS}{ONNX_TEXTS}"
    notes = ["Each vector has length 1, and the dot product of two is their similarity."]
    if config.vision:
        notes.append("Pixels are RGB from 0 to 255. The model normalises them itself.")
    if "video.onnx" in signatures:
        notes.append("`video.onnx` takes evenly spaced frames, each prepared like a picture.")
    if int8_cosines:
        notes.append(describe_int8(int8_cosines))
    notes += _about_scores(bundle, int8=bool(int8_cosines))
    return model_card(bundle, "onnx", signatures, [python_block(program), *notes])


def _about_scores(bundle: Bundle, int8: bool = False) -> list[str]:
    """Why the export may not reach the scores on its card."""
    own_heads = weights_of_other_heads(bundle.config, heads_of(bundle.config, ()))
    reasons = {
        "The scores above are those of the original, in float32.": int8,
        "The scores above may rest on a head that this format leaves out.": own_heads,
    }
    return [reason for reason, holds in reasons.items() if holds and bundle.provenance.scores]


def describe_int8(cosines: dict[str, float]) -> str:
    figures = ", ".join(f"{name} {cosine:.4f}" for name, cosine in cosines.items())
    return f"Dense layers are int8. Mean cosine with the original, on random inputs: {figures}."


def _onnx_pictures(config: ModelConfig) -> str:
    vision = config.vision_side
    fit = (CROP if vision.crop else SQUASH).format(
        size=vision.image_size,
        short=round(vision.image_size / (vision.crop or 1)),
        whole="round" if vision.crop_to_even else "int",
        resampling=vision.resampling.upper(),
    )
    fitted = AS_FLOATS if vision.float_pixels else AS_BYTES
    program = ONNX_PICTURES.format(fit=fit, fitted=fitted) + 'inputs = {"pixels": pixels}\n'
    if reader := config.scene_text:
        late = ONNX_LATE_FUSION.format(prompt=reader.prompt.split(), shortest=SHORTEST_WORD)
        program += ONNX_OCR + (late if reader.late else ONNX_SCENE_TEXT)
    return (
        program + '(image_vectors,) = InferenceSession(f"{folder}/image.onnx").run(None, inputs)\n'
    )
