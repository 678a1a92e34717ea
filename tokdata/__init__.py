"""Raw text and a tokenizer.json in, model-ready PyTorch batches out."""

from importlib import import_module
from typing import TYPE_CHECKING

# A name is imported when it is first used, so that `tokdata encode` does not wait for torch.
_MODULES = {
    "Alignment": "pipeline.alignment", "AnswerSpans": "tasks.answers", "Batch": "pipeline.batch",
    "CausalLM": "tasks.causal", "Chat": "tasks.chat", "Collator": "collator", "Completion": "tasks.completion",
    "Contrastive": "tasks.contrastive", "Encoder": "encoder", "Files": "source.files.options",
    "LightningLoader": "lightning_loader", "MaskedLM": "tasks.masked", "MultipleChoice": "tasks.choices",
    "Output": "pipeline.spec", "Preference": "tasks.preference", "Report": "report.report", "Rows": "pipeline.rows",
    "Rules": "config.rules", "Seq2Seq": "tasks.seq2seq", "SpanLabels": "tasks.spans", "Task": "pipeline.task",
    "TaskSpec": "pipeline.spec", "TokdataWarning": "core.messages", "TokenBatchSampler": "sampler",
    "TokenizingDataset": "dataset", "TokenizingStream": "stream", "Tokens": "core.ragged", "Tools": "pipeline.tools",
    "WordLabels": "tasks.words", "mix": "mixing",
}  # fmt: skip

if TYPE_CHECKING:
    from tokdata.collator import Collator as Collator
    from tokdata.config.rules import Rules as Rules
    from tokdata.core.messages import TokdataWarning as TokdataWarning
    from tokdata.core.ragged import Tokens as Tokens
    from tokdata.dataset import TokenizingDataset as TokenizingDataset
    from tokdata.encoder import Encoder as Encoder
    from tokdata.lightning_loader import LightningLoader as LightningLoader
    from tokdata.mixing import mix as mix
    from tokdata.pipeline.alignment import Alignment as Alignment
    from tokdata.pipeline.batch import Batch as Batch
    from tokdata.pipeline.rows import Rows as Rows
    from tokdata.pipeline.spec import Output as Output
    from tokdata.pipeline.spec import TaskSpec as TaskSpec
    from tokdata.pipeline.task import Task as Task
    from tokdata.pipeline.tools import Tools as Tools
    from tokdata.report.report import Report as Report
    from tokdata.sampler import TokenBatchSampler as TokenBatchSampler
    from tokdata.source.files.options import Files as Files
    from tokdata.stream import TokenizingStream as TokenizingStream
    from tokdata.tasks.answers import AnswerSpans as AnswerSpans
    from tokdata.tasks.causal import CausalLM as CausalLM
    from tokdata.tasks.chat import Chat as Chat
    from tokdata.tasks.choices import MultipleChoice as MultipleChoice
    from tokdata.tasks.completion import Completion as Completion
    from tokdata.tasks.contrastive import Contrastive as Contrastive
    from tokdata.tasks.masked import MaskedLM as MaskedLM
    from tokdata.tasks.preference import Preference as Preference
    from tokdata.tasks.seq2seq import Seq2Seq as Seq2Seq
    from tokdata.tasks.spans import SpanLabels as SpanLabels
    from tokdata.tasks.words import WordLabels as WordLabels
else:
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
