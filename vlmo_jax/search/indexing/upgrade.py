"""What an index of format 1 or 2 has to embed again, besides the files that were misread."""

from vlmo_jax.errors import UserError
from vlmo_jax.search.indexing.changes import Changes
from vlmo_jax.search.indexing.writer import Model
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.formats import Header
from vlmo_jax.search.store.hubs import Bank, read_bank
from vlmo_jax.search.store.segments import Stamp

NO_BANK = (
    "An earlier release embedded it, and its dataset is not here to embed again. Give --data_dir, "
    "or remove it with --query_bank=."
)
EARLIER_MODEL = (
    "An earlier release read this checkpoint otherwise. The index goes on with that reading until "
    "all that it holds is here to embed again."
)


def outdated_bank(header: Header, data_dir: str, changes: Changes) -> Bank | None:
    """The bank, if an earlier release embedded it, whose tokenizer may have read it otherwise."""
    is_current = header.bank_fingerprint == header.fingerprint and not header.has_checksum
    if is_current or not header.query_bank:
        return None
    try:
        return read_bank(header.query_bank, data_dir)
    except UserError:
        changes.kept[f"the query bank {header.query_bank}"] = NO_BANK
        return None


def has_successor(header: Header, model: Model) -> bool:
    """Whether the index's checkpoint gives another model today than it did then."""
    return header.has_checksum and model().today not in (model(), None)


def adopt_todays_model(
    store: Store, model: Model, changes: Changes, files: dict[str, Stamp], bank: Bank | None
) -> Model:
    """Puts a fingerprint in the place of the checksum, and gives the model to go on with."""
    header = store.header
    if not header.has_checksum or not (today := model().today):
        return model
    if has_successor(header, model):  # vectors of two models are never mixed
        if changes.absent or (header.query_bank and not bank):
            changes.kept[f"the model {header.checkpoint}"] = EARLIER_MODEL
            return model
        store.forget(store.files())
        changes.pending, changes.saved = files, {}
    store.change_header(fingerprint=today.fingerprint, checkpoint=today.checkpoint)
    return lambda: today
