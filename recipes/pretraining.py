"""Pre-train a small Llama on a mix of sources, alone or under torchrun, with a checkpoint and an exact resume."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import LlamaConfig, LlamaForCausalLM

from tokdata import CausalLM, TokenizingStream, mix

samples = Path(__file__).parent / "data"
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tokenizer", default="openai-community/gpt2")
parser.add_argument("--data", nargs="+", default=[samples / "prose.txt", samples / "code.jsonl"], help="files or globs")
parser.add_argument("--weights", nargs="+", type=float, default=[0.7, 0.3], help="each source's share of the tokens")
parser.add_argument("--output", type=Path, default="outputs/pretraining")
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--save-every", type=int, default=20)
parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in the output folder")
args = parser.parse_args()

# torchrun sets these variables. Without it, this is rank 0 of 1.
rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
if world_size > 1:
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

# Each rank reads its own share of every source, without end. Documents are laid end to end in rows of 64 tokens.
parts = [
    TokenizingStream(path, args.tokenizer, task=CausalLM(), rank=rank, world_size=world_size) for path in args.data
]
blocks = mix(parts, args.weights).blocks(64)
loader = StatefulDataLoader(blocks, batch_size=4, collate_fn=blocks.collate)

torch.manual_seed(0)
encoder = blocks.encoder
tokens = {"vocab_size": encoder.vocab_size, "bos_token_id": encoder.bos_id, "eos_token_id": encoder.eos_id}
sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
model = LlamaForCausalLM(LlamaConfig(**tokens, **sizes)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

checkpoint, steps_done = args.output / "checkpoint.pt", 0
if args.resume:
    state = torch.load(checkpoint, map_location="cpu")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    loader.load_state_dict(state["loaders"][rank])
    steps_done = state["step"]


def save_checkpoint(step):
    """Each rank has its own place in the data, so rank 0 gathers them all."""
    loaders = [loader.state_dict()] * world_size
    if world_size > 1:
        dist.all_gather_object(loaders, loaders[rank])
    if rank == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loaders": loaders, "step": step}
        args.output.mkdir(parents=True, exist_ok=True)
        torch.save(state, checkpoint.with_suffix(".partial"))
        checkpoint.with_suffix(".partial").replace(checkpoint)  # A crash while saving leaves the last one whole.


parallel_model = torch.nn.parallel.DistributedDataParallel(model) if world_size > 1 else model
for step, batch in zip(range(steps_done + 1, args.steps + 1), loader, strict=False):
    loss = parallel_model(**batch.to(device)).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if rank == 0:
        print(f"Step {step}: loss {loss.item():.4f}")
    if step % args.save_every == 0:
        save_checkpoint(step)

if rank == 0:
    model.save_pretrained(args.output)
    encoder.save_pretrained(args.output)
if world_size > 1:
    dist.barrier()  # No rank may exit while another is still working.
    dist.destroy_process_group()
