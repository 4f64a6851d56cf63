"""Refuses settings that are each allowed, but do not go together."""

from collections.abc import Sequence

from vlmo_jax.errors import UserError
from vlmo_jax.experiment.loss import loss_config
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.objectives.base import Objective
from vlmo_jax.pipeline.feature import pictures_read


def check(settings: Settings, devices: int) -> None:
    _check_batch(settings, devices)
    if settings.shard_group and settings.sharding != "hybrid":
        raise UserError("shard_group applies to sharding=hybrid. Set that, or shard_group=0.")
    if not settings.steps and not settings.epochs:
        raise UserError("The run has no length. Set steps or epochs.")

    objectives = loss_config(settings).objectives
    if not objectives:
        raise UserError("Every loss weight is 0. Set one, such as --config.loss.itc=1.")
    for objective in objectives:
        objective.check([other for other in objectives if other is not objective])
    _check_one_kind_of_sample(objectives)
    if settings.objects.tags == "after_caption" and not settings.loss["tag"]:
        raise UserError("objects.tags=after_caption feeds the tag stream. Set loss.tag above 0.")
    if settings.negatives.column and not (settings.loss["itc"] or settings.loss["sigmoid"]):
        raise UserError("negatives.column feeds loss.itc and loss.sigmoid. Set one above 0.")
    if settings.teacher and not settings.loss["distill"]:
        raise UserError("teacher feeds loss.distill. Set that above 0.")
    if settings.batch_size < 2 and any(each.uses_dual_encoder for each in objectives):
        raise UserError("A contrastive loss needs negatives. Set batch_size to 2 or more.")


def _check_batch(settings: Settings, devices: int) -> None:
    batch_size, accumulation = settings.batch_size, settings.accumulation or 1
    if batch_size % devices:
        nearest = max(1, round(batch_size / devices)) * devices
        raise UserError(
            f"batch_size {batch_size} cannot be shared evenly between {devices} devices. "
            f"Use a multiple of {devices}, such as --config.batch_size={nearest}."
        )
    rows = batch_size // devices
    if rows % accumulation:
        raise UserError(
            f"accumulation {accumulation} must divide the {rows} rows that each of the "
            f"{devices} devices has of batch_size {batch_size}."
        )


def _check_one_kind_of_sample(objectives: Sequence[Objective]) -> None:
    """A row holds a picture or a pair of pictures."""
    pictures = {pictures_read(each.inputs): each.name for each in objectives}
    if 1 in pictures and 2 in pictures:
        raise UserError(
            f"{pictures[2]} reads pairs of pictures and {pictures[1]} reads single ones, so they "
            "each train alone. Set one of their weights to 0."
        )
