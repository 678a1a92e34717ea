"""Whether a model keeps packed documents apart.

`transformers` finds their boundaries where the positions restart, but only if there is no 2D mask and no cache, and
only in models whose every layer is attention under its shared mask code.
"""

from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

import torch

from tokdata.config.locate import Config

# Each gave a document's own logits, under eager and SDPA attention. Bloom, MPT, Mamba and LFM2 do not.
SAFE_MODELS = frozenset({
    "apertus", "arcee", "codegen", "cohere", "cohere2", "deepseek_v2", "deepseek_v3", "ernie4_5", "exaone4", "gemma",
    "gemma2", "gemma3_text", "glm", "glm4", "glm4_moe", "gpt2", "gpt_bigcode", "gpt_neox", "gpt_oss", "gptj", "granite",
    "granitemoe", "helium", "llama", "ministral", "mistral", "mixtral", "nemotron", "olmo", "olmo2", "olmo3", "olmoe",
    "opt", "persimmon", "phi", "phi3", "phimoe", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "seed_oss", "smollm3",
    "stablelm", "starcoder2",
})  # fmt: skip


@cache
def _has_old_transformers() -> bool:
    try:
        return int(version("transformers").partition(".")[0]) < 5
    except PackageNotFoundError:
        return False


def check_isolation(config: Config) -> None:
    kind = config.model.model_type
    if kind is not None and kind not in SAFE_MODELS:
        cause = f"a {kind!r} model is not known to keep them apart"
    elif _has_old_transformers():
        cause = "`transformers` below 5 does not keep them apart in every model"
    else:
        return
    raise ValueError(
        f"Packed documents could see each other: {cause}. Batch with TokenBatchSampler(by_length=True), or pass "
        "allow_cross_document_attention=True to accept that."
    )


@cache
def may_use_flash_attention() -> bool:
    """It reads boundaries from the positions only in a batch of one row, and otherwise has to be told them."""
    has_device = torch.cuda.device_count() > 0 or torch.xpu.is_available() or torch.backends.mps.is_available()
    return has_device and any(map(find_spec, ("flash_attn", "flash_attn_interface", "kernels")))
