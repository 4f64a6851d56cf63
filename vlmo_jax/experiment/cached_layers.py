"""Which lower layers `cache_frozen` can take from a cache."""

from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.optimizer import OptimizerConfig, trainable
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import TOWERS, CachedLayers
from vlmo_jax.models.tower import Tower


def cached_layers(
    settings: Settings, model: ModelConfig, optimizer: OptimizerConfig
) -> CachedLayers:
    if not settings.cache_frozen:
        return CachedLayers()
    if not (model.dual_encoder or model.fusion):
        raise UserError(
            "cache_frozen serves the dual encoder and fusion layers. Set loss.itc, loss.sigmoid "
            "or fusion.layers."
        )
    if settings.model.drop_path or settings.model.patch_dropout:
        raise UserError(
            "With cache_frozen, frozen layers compute a picture once, so they can have no noise. "
            "Set model.drop_path and model.patch_dropout to 0."
        )
    learned = trainable(weight_shapes(model), optimizer)

    def frozen_layers(tower: type[Tower]) -> int:
        """The most that can be cached, with nothing in or under them that learns."""
        for layers in range(tower.separable_layers(model), 0, -1):
            lower = tower.paths(model).lower(layers)
            if not any(path.startswith(lower) for path in learned):
                return layers
        return 0

    cached = CachedLayers(**{name: frozen_layers(tower) for name, tower in TOWERS.items()})
    if not any(cached):
        raise UserError(
            "cache_frozen finds no frozen lower layers. Set optimizer.freeze_layers or "
            "optimizer.lock."
        )
    return cached
