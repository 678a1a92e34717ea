"""Raw text and a tokenizer.json in, model-ready PyTorch batches out."""

from tokdata.batch import Batch
from tokdata.collator import Collator
from tokdata.config.rules import Rules
from tokdata.dataset import TokenizingDataset
from tokdata.encoder import Encoder
from tokdata.notices import TokdataWarning
from tokdata.stream import TokenizingStream

__all__ = ["Batch", "Collator", "Encoder", "Rules", "TokdataWarning", "TokenizingDataset", "TokenizingStream"]
