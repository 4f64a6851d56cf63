"""The whole public API. Type checkers read this file, and `__init__.py` loads what it names."""

from .errors import UserError as UserError
from .evaluation.query_bank import hub_penalty as hub_penalty
from .experiment.config import base_config as base_config
from .inference.model import LoadedModel as LoadedModel
from .inference.model import load as load
from .objectives.base import ContrastiveObjective as ContrastiveObjective
from .objectives.base import Objective as Objective
from .pipeline.batch import Batch as Batch
from .pipeline.feature import Feature as Feature
from .pipeline.features import Captions as Captions
from .pipeline.features import Column as Column
from .pipeline.features import MaskedWords as MaskedWords
from .pipeline.features import Pictures as Pictures
from .pipeline.record import Record as Record
from .search.index import Index as Index
from .search.index import open_index as open_index
from .search.indexing.build import build_index as build_index
from .search.querying.hit import Hit as Hit
from .training.loop import TrainResult as TrainResult
from .training.loop import train as train
