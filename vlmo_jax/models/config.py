"""What a model is. ViT, BERT, SigLIP and MoME differ only by the values of these fields."""

from dataclasses import dataclass

# The vector that stands for a picture with scene text. The paper's switch is the fusion token
# where OCR found something, and the image token elsewhere.
RANKINGS = ("image", "fusion", "average", "switch")
BLANK = -1  # in place of a token's id: an empty slot, or a hidden word where there is no [MASK]


@dataclass(frozen=True)
class StackConfig:
    """A stack of Transformer blocks."""

    width: int
    layers: int
    heads: int
    mlp_width: int
    experts: bool = True  # if not, one feed-forward serves every modality
    vl_layers: int = 0  # top layers that also have a vision-language expert
    post_norm: bool = False
    final_norm: bool = True
    norm_eps: float = 1e-6
    activation: str = "gelu"  # or "gelu_tanh", "quick_gelu", "swiglu"
    layer_scale: float = 0.0  # the initial value; 0 is none
    causal: bool = False
    drop_path: float = 0.0  # the last layer's rate; it rises linearly from 0
    time_layers: int = 0  # top layers that attend across frames; with none, frames are averaged
    frames: int = 0  # the longest clip that those layers know
    key_bias: bool = False  # only under rotary positions does it change a softmax


@dataclass(frozen=True)
class RotaryConfig:
    """Rotary positions. Of g patches in a row, the n-th lies at start + span · (n + shift) / g."""

    base: float
    span: float
    shift: float = 0.0
    start: float = 0.0


@dataclass(frozen=True)
class VisionConfig:
    """How a picture is prepared, cut into patches, encoded and pooled."""

    stack: StackConfig
    image_size: int
    patch_size: int
    absolute_positions: bool = True
    relative_bias: bool = False
    class_token: bool = True
    patch_bias: bool = True
    embedding_norm: bool = False
    pooling: str = "first"  # or "attention", or "mean" (of the patches, then a norm)
    projection: int = 0  # width of the retrieval space; 0 is no projection
    projection_bias: bool = False
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    resampling: str = "bicubic"
    crop: float = 0.0  # share of the short side that evaluation keeps; 0 squashes the picture
    crop_to_even: bool = False  # a crop's offset of n.5 rounds to even, and otherwise down
    patch_dropout: float = 0.0  # the share of patches that a training step leaves out
    registers: int = 0  # learned tokens behind the patches, which no head reads
    rotary: RotaryConfig | None = None
    # With a budget of patches, a picture keeps its shape. `image_size` is then only the positions'.
    max_patches: int = 0
    float_pixels: bool = False  # resized pixels are not rounded to bytes, as in DINOv3's processor
    pool_heads: int = 0  # of the attention pooling; 0 is as many as the stack has
    pool_mlp_width: int = 0  # likewise

    @property
    def grid(self) -> int:
        return self.image_size // self.patch_size

    @property
    def covered(self) -> int:
        """The side of the square at the top left that whole patches cover. The rest goes unread."""
        return self.grid * self.patch_size

    @property
    def patches(self) -> int:
        return self.max_patches or self.grid**2

    @property
    def tokens(self) -> int:
        return self.class_token + self.patches + self.registers

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        if self.max_patches:  # as models/any_shape.py packs it
            return 1 + self.max_patches, self.patch_size**2, 3
        return self.image_size, self.image_size, 3

    @property
    def pixel_type(self) -> str:
        """Either way, black is 0 and white is 255."""
        return "float32" if self.float_pixels else "uint8"

    @property
    def size_in_words(self) -> str:
        if self.max_patches:
            return f"any shape, in up to {self.max_patches} patches of {self.patch_size} px"
        return f"{self.image_size} px"


@dataclass(frozen=True)
class TextConfig:
    """How token ids are embedded, encoded and pooled."""

    stack: StackConfig | None  # None shares the vision stack, which makes the model a MoME
    vocab_size: int
    length: int
    absolute_positions: bool = True
    relative_span: int = 196  # the longest text that the relative bias is laid out for
    segment: bool = True  # BERT's segment-0 vector
    embedding_norm_eps: float = 1e-12  # 0 is no norm
    dropout: float = 0.0
    mask_padding: bool = True
    pooling: str = "first"  # or "last", "mean"
    projection: int = 0
    projection_bias: bool = False
    projection_relu: bool = False  # Frozen-in-Time's, before the projection
    # A sentence encoder's layers on the pooled vector, each as (width, has a bias, ends in tanh).
    dense_layers: tuple[tuple[int, bool, bool], ...] = ()
    hinted_masks: bool = False  # stored captioners may blend a [MASK] with the word before it


@dataclass(frozen=True)
class SceneTextConfig:
    """ViSTA's reader of the words in a picture."""

    encoder: TextConfig  # it shares the captions' tokenizer
    layers: int  # the top vision layers that aggregate; with none, fusion is late
    gated: bool = False  # the vision side's attention to [FUS] starts shut
    ranking: str = "image"
    prompt: str = ""  # in late fusion, what the words follow
    gain: float = 0.0  # in late fusion, the length that one word adds to the image vector

    @property
    def late(self) -> bool:
        """Whether the caption encoder reads the words, and the sides meet only at the top."""
        return self.layers == 0


@dataclass(frozen=True)
class FusionConfig:
    """Vision-language layers above two towers."""

    stack: StackConfig
    grid: int  # a picture's patches are averaged into so many cells a side
    text_length: int
    text_tower: bool = True  # if not, it reads only the tower's word embeddings
    dropout: float = 0.0  # of the channels that the towers give
    frames: int = 1  # that it reads of a clip
    sign_slots: int = 0  # tokens of the words that OCR finds in a picture
    words: tuple[int, ...] = ()  # the tokens that it has learned to write, the commonest first


@dataclass(frozen=True)
class ModelConfig:
    """A whole model. A checkpoint stores it as JSON."""

    vision: VisionConfig | None
    text: TextConfig | None
    dual_encoder: bool = False  # the towers' vectors share a space, with a learned temperature
    logit_bias: bool = False  # SigLIP's, which makes a probability of a cosine
    second_pair: bool = False  # VLMo's vectors through the vision-language experts
    fusion_vector: bool = False  # ViSTA's, which has read the scene text
    scene_text: SceneTextConfig | None = None
    fusion: FusionConfig | None = None
    heads: tuple[str, ...] = ()  # the built-in objectives whose heads it has, such as "itm"
    answers: tuple[str, ...] = ()  # the classes of the VQA head
    codebook_size: int = 0  # the classes of the MIM head
    random_vectors: bool = False  # no loss has ever trained the dual encoder's projections
    # The path and shape of each weight that objectives have added, built-in or not.
    head_weights: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @property
    def is_mome(self) -> bool:
        return self.text is not None and self.text.stack is None

    @property
    def has_vectors(self) -> bool:
        return self.dual_encoder and not self.random_vectors

    @property
    def vision_side(self) -> VisionConfig:
        assert self.vision, "this model reads no pictures"
        return self.vision

    @property
    def text_side(self) -> TextConfig:
        assert self.text, "this model reads no text"
        return self.text

    @property
    def text_stack(self) -> StackConfig:
        return self.text_side.stack or self.vision_side.stack

    @property
    def fused_stack(self) -> StackConfig:
        return self.fusion.stack if self.fusion else self.text_stack

    @property
    def fused_text_length(self) -> int:
        return self.fusion.text_length if self.fusion else self.text_side.length

    @property
    def fused_frames(self) -> int:
        return self.fusion.frames if self.fusion else 1

    @property
    def fuses_text_tower(self) -> bool:
        """Whether fusion layers wait for the text tower. Matching starts from its vector."""
        return self.fusion is not None and (self.fusion.text_tower or "itm" in self.heads)

    @property
    def sign_slots(self) -> int:
        return self.fusion.sign_slots if self.fusion else 0

    @property
    def embedding_width(self) -> int:
        if self.vision:
            return self.vision.projection or self.vision.stack.width
        text = self.text_side
        pooled_width = text.dense_layers[-1][0] if text.dense_layers else self.text_stack.width
        return text.projection or pooled_width
