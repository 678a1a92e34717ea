"""Raw text and a tokenizer.json in, model-ready PyTorch batches out."""

from tokdata.collator import Collator
from tokdata.config.rules import Rules
from tokdata.core.messages import TokdataWarning
from tokdata.core.ragged import Tokens
from tokdata.dataset import TokenizingDataset
from tokdata.encoder import Encoder
from tokdata.lightning_loader import LightningLoader
from tokdata.pipeline.alignment import Alignment
from tokdata.pipeline.batch import Batch
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import Task
from tokdata.pipeline.tools import Tools
from tokdata.report.report import Report
from tokdata.sampler import TokenBatchSampler
from tokdata.source.files.options import Files
from tokdata.stream import TokenizingStream
from tokdata.tasks.answers import AnswerSpans
from tokdata.tasks.causal import CausalLM
from tokdata.tasks.chat import Chat
from tokdata.tasks.choices import MultipleChoice
from tokdata.tasks.completion import Completion
from tokdata.tasks.contrastive import Contrastive
from tokdata.tasks.masked import MaskedLM
from tokdata.tasks.preference import Preference
from tokdata.tasks.seq2seq import Seq2Seq
from tokdata.tasks.spans import SpanLabels
from tokdata.tasks.words import WordLabels

__all__ = [
    "Alignment", "AnswerSpans", "Batch", "CausalLM", "Chat", "Collator", "Completion", "Contrastive", "Encoder",
    "Files", "LightningLoader", "MaskedLM", "MultipleChoice", "Output", "Preference", "Report", "Rows", "Rules",
    "Seq2Seq", "SpanLabels", "Task", "TaskSpec", "TokdataWarning", "TokenBatchSampler", "TokenizingDataset",
    "TokenizingStream", "Tokens", "Tools", "WordLabels",
]  # fmt: skip
