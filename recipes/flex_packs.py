"""Train a model of your own on packs, with `torch.compile` and FlexAttention, keeping the documents apart.

FlexAttention has no backward pass on the CPU. There, training gives the same mask to ordinary attention, and only the
final check uses FlexAttention. On a CUDA GPU, both use it.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, create_mask, flex_attention
from torch.utils.data import DataLoader

from tokdata import CausalLM, TokenizingDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tokenizer", default="openai-community/gpt2")
parser.add_argument("--data", default=Path(__file__).parent / "data/prose.txt", help="a document in each row")
parser.add_argument("--output", type=Path, default="outputs/flex_packs")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--backend", default="inductor", help="aot_eager is slower, but needs no C++ compiler")
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
LENGTH, WIDTH, HEADS = 256, 64, 4


def document_mask(position_ids, *, flex):
    """Positions restart at each document, so a token's position says how far back it may look."""

    def may_attend(row, head, query, key):
        return (key <= query) & (query - key <= position_ids[row, query])

    rows, length = position_ids.shape
    return (create_block_mask if flex else create_mask)(may_attend, rows, None, length, length, device)


class Model(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab_size, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.project, self.head = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, vocab_size)

    def forward(self, input_ids, position_ids, mask=None):
        hidden = self.tokens(input_ids) + self.positions(position_ids)
        query, key, value = self.project(hidden).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).contiguous()
        if isinstance(mask, BlockMask):
            attended = flex_attention(query, key, value, block_mask=mask)
        else:
            attended = F.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None)
        return self.head(hidden + attended.transpose(1, 2).flatten(2))


# With drop_last, every batch has the same shape, so the training step is compiled once.
packs = TokenizingDataset(args.data, args.tokenizer, task=CausalLM()).pack(LENGTH)
loader = DataLoader(packs, batch_size=2, shuffle=True, drop_last=True, collate_fn=packs.collate)
model = Model(packs.encoder.vocab_size).to(device)
compiled = torch.compile(model, backend=args.backend, fullgraph=True, dynamic=False)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for epoch in range(1, args.epochs + 1):
    for batch in loader:
        batch = batch.to(device)
        mask = document_mask(batch["position_ids"], flex=device == "cuda")
        logits = compiled(batch["input_ids"], batch["position_ids"], mask)
        # A document's first token and the padding have the label -100, so no loss crosses a boundary.
        loss = F.cross_entropy(logits[:, :-1].flatten(0, 1), batch["labels"][:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"Epoch {epoch}: loss {loss.item():.4f}")
packs.encoder.save_pretrained(args.output)
torch.save(model.state_dict(), args.output / "model.pt")

# Under FlexAttention, each document of a pack must get the logits that it gets alone.
with torch.no_grad():
    batch = packs.collate(packs[:1]).to(device)
    ids, positions = batch["input_ids"], batch["position_ids"]
    together = compiled(ids, positions, document_mask(positions, flex=True))
    starts = (positions[0] == 0).nonzero()[1:, 0].tolist()
    documents = zip(ids.tensor_split(starts, 1), positions.tensor_split(starts, 1), strict=True)
    alone = torch.cat([model(*document) for document in documents], 1)
print(f"The largest difference from running each document alone is {(together - alone).abs().max():.1e}.")
