"""Whether a model keeps packed documents apart.

`transformers` finds their boundaries where the positions restart, but only if there is no 2D mask and no cache, and
only in models whose every layer is attention under its shared mask code.
"""

from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

import torch

from tokdata.config.locate import Config

# The tests build a tiny model of every type in these two lists, and of some that leak, to check where each belongs. A
# type is listed only if no config of its own can make it leak: LFM2 may have convolutions, and Falcon may use ALiBi.
SAFE_MODELS = frozenset({
    "apertus", "arcee", "codegen", "cohere", "cohere2", "deepseek_v2", "deepseek_v3", "ernie4_5", "ernie4_5_moe",
    "exaone4", "flex_olmo", "gemma", "gemma2", "gemma3", "gemma3_text", "glm", "glm4", "glm4_moe", "glm4_moe_lite",
    "gpt2", "gpt_bigcode", "gpt_neox", "gpt_oss", "gptj", "granite", "granitemoe", "granitemoeshared", "helium",
    "hunyuan_v1_dense", "hunyuan_v1_moe", "llama", "minimax_m2", "ministral", "ministral3", "mistral", "mistral3",
    "mistral4", "mixtral", "olmo", "olmo2", "olmo3", "olmoe", "opt", "persimmon", "phi", "phi3", "phimoe", "qwen2",
    "qwen2_moe", "qwen3", "qwen3_moe", "seed_oss", "smollm3", "starcoder2", "vaultgemma",
})  # fmt: skip
"""These give each packed document its own logits under eager, SDPA and flash attention."""

SAFE_WITHOUT_FLASH = frozenset({"nemotron", "stablelm"})
"""These do not pass the cumulative lengths on to their attention layers."""


@cache
def _has_old_transformers() -> bool:
    try:
        return int(version("transformers").partition(".")[0]) < 5
    except PackageNotFoundError:
        return False


def check_isolation(config: Config, *, flash: bool) -> None:
    """Refuse to pack for a model that may mix documents. `flash` is whether it may run flash attention."""
    kind = config.model.model_type
    if flash and kind in SAFE_WITHOUT_FLASH:
        raise ValueError(
            f"Packed documents could see each other: a {kind!r} model does not keep them apart under flash attention. "
            "Load it with attn_implementation='sdpa', and say so by packing with return_flash_attn_kwargs=False."
        )
    if kind is not None and kind not in SAFE_MODELS | SAFE_WITHOUT_FLASH:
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
    if any(map(find_spec, ("torch_npu", "torch_mlu", "torch_musa"))):  # `transformers` runs it on these devices too.
        return True
    has_device = torch.cuda.device_count() > 0 or torch.xpu.is_available() or torch.backends.mps.is_available()
    return has_device and any(map(find_spec, ("flash_attn", "flash_attn_interface", "kernels")))
