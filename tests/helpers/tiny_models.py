"""Real `transformers` models of any type, shrunk, and stand-ins for the parts that need a GPU."""

from itertools import pairwise

import torch
import transformers
from transformers import modeling_flash_attention_utils
from transformers.integrations import flash_attention
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

FLASH = "flash_attention_2"

# A config takes those of these that it has a field for. Large weights make a leak show in the logits.
_SMALL = {
    "vocab_size": 99, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2, "initializer_range": 0.3,
    "init_std": 0.3, "max_position_embeddings": 128, "sliding_window": 6, "num_hidden_layers": 4, "hidden_size": 64,
    "word_embed_proj_dim": 64, "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 16, "rotary_dim": 8,
    "intermediate_size": 32, "ffn_dim": 32, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16,
    "num_experts": 4, "num_local_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 1,
    "topk_group": 1, "kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16,
    "v_head_dim": 16, "image_size": 16, "patch_size": 4, "mm_tokens_per_image": 4,
}  # fmt: skip
_OWN_FIELDS = {
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},  # As in the published models, and unlike the default.
    "mistral4": {"head_dim": 32},
}


def tiny_config(kind, **changes):
    full = transformers.AutoConfig.for_model(kind)
    fields = {
        name: value
        for name, value in _SMALL.items()
        if hasattr(full, name) and not isinstance(getattr(type(full), name, None), property)
    }
    for name in full.sub_configs.keys() & {"text_config", "vision_config"}:
        fields[name] = tiny_config(getattr(full, name).model_type)
    if layer_types := vars(full).get("layer_types"):
        # Each kind of layer that the full model has must be there, since one is enough to leak.
        fields["layer_types"] = (sorted(set(layer_types)) * 4)[:4]
    return transformers.AutoConfig.for_model(kind, **fields | _OWN_FIELDS.get(kind, {}) | changes)


def tiny_model(kind, attention="sdpa", **changes):
    """Under `FLASH`, call `use_torch_for_flash_kernels` first."""
    torch.manual_seed(0)
    is_text_only = kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    auto = transformers.AutoModelForCausalLM if is_text_only else transformers.AutoModelForImageTextToText
    return auto.from_config(tiny_config(kind, **changes), attn_implementation=attention).eval()


def _dense_kernel(query, key, value, causal, softmax_scale, softcap=None):
    """Tensors are (..., tokens, heads, size). Models insist on `softcap`, which cannot cause or hide a leak."""
    query, key, value = (tensor.transpose(-3, -2) for tensor in (query, key, value))
    output = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, is_causal=causal, scale=softmax_scale, enable_gqa=True
    )
    return output.transpose(-3, -2).contiguous()


def _varlen_kernel(query, key, value, cu_seqlens_q, cu_seqlens_k, causal, softmax_scale, softcap=None):
    """Like the real kernel, it trusts the lengths, and leaves alone the tokens that they do not cover."""
    output = torch.zeros_like(query)
    for start, end in pairwise(cu_seqlens_q.tolist()):
        output[start:end] = _dense_kernel(query[start:end], key[start:end], value[start:end], causal, softmax_scale)
    return output


def use_torch_for_flash_kernels(monkeypatch):
    """Only the kernels are replaced. `transformers` still chooses between them, and gives them their arguments."""
    utils, model_class = modeling_flash_attention_utils, transformers.PreTrainedModel
    kernels = _dense_kernel, _varlen_kernel, _varlen_kernel, utils._pad_input, utils._unpad_input
    check = model_class._check_and_adjust_attn_implementation

    def take_flash_as_installed(model, attention, *arguments, **options):
        if attention != FLASH:
            return check(model, attention, *arguments, **options)
        if not model._supports_flash_attn:
            raise ValueError(f"{type(model).__name__} does not support flash attention.")
        return attention

    monkeypatch.setattr(model_class, "_check_and_adjust_attn_implementation", take_flash_as_installed)
    monkeypatch.setattr(utils, "_lazy_imports", lambda *_, **__: kernels)
    monkeypatch.setattr(utils, "_loaded_implementation", None)
    monkeypatch.setattr(flash_attention, "get_target_dtype", lambda *_: None)


class CpuDataParallel(torch.nn.DataParallel):
    """torch's own `forward` and `scatter`, with one CPU model for every replica. Call `use_cpu_for_gpus` first."""

    def __init__(self, module, devices):
        torch.nn.Module.__init__(self)  # DataParallel's own would ask a CUDA build of torch about the devices.
        self.module = module
        self.device_ids, self.dim, self.output_device = list(range(devices)), 0, 0
        self.src_device_obj = torch.device("cpu")

    def replicate(self, module, device_ids):
        return [module] * len(device_ids)

    def parallel_apply(self, replicas, inputs, kwargs):
        return [replica(*own, **named) for replica, own, named in zip(replicas, inputs, kwargs, strict=True)]

    def gather(self, outputs, output_device):
        return torch.cat([output.logits for output in outputs])


def use_cpu_for_gpus(monkeypatch, count):
    """The process seems to have GPUs. torch's innermost scatter chunks a tensor as ever, but moves no chunk."""

    def scatter(tensor, devices, sizes, dim, streams):
        return tensor.chunk(len(devices), dim)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch._C, "_scatter", scatter, raising=False)
