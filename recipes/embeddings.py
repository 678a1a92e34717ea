"""Fine-tune a sentence-transformers model on questions and their passages, save it, and search with it."""

import argparse
from pathlib import Path

from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

from tokdata import Collator, Contrastive

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument(
    "--data", default=Path(__file__).parent / "data/passages.jsonl", help="JSON Lines with question and passage"
)
parser.add_argument("--output", default="outputs/embeddings")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--learning-rate", type=float, default=5e-5)
args = parser.parse_args()

# This trainer takes only `datasets` objects, so it gets the raw rows, and a Collator tokenizes each batch.
pairs = Dataset.from_json(str(args.data)).train_test_split(0.25, seed=0)

# The saved model tokenizes for itself. It reads text as training did because the collator has its tokenizer and its
# length limit, and because the templates' prefixes are its prompts.
model = SentenceTransformer(args.model, prompts={"query": "query: ", "document": "passage: "})
task = Contrastive("query: {question}", "passage: {passage}")
collate = Collator(model.tokenizer, task=task, max_length=model.max_seq_length, padding="longest")

# Each question must pick its own passage from those of its batch.
loss = MultipleNegativesRankingLoss(model)
arguments = SentenceTransformerTrainingArguments(
    args.output, num_train_epochs=args.epochs, learning_rate=args.learning_rate, save_strategy="no"
)
SentenceTransformerTrainer(model, arguments, pairs["train"], loss=loss, data_collator=collate).train()
model.save_pretrained(args.output)

# The rest needs only the folder. Each held-out question searches the held-out passages.
served = SentenceTransformer(args.output)
questions, passages = pairs["test"]["question"][:], pairs["test"]["passage"][:]
scores = served.similarity(served.encode_query(questions), served.encode_document(passages))
best = scores.argmax(1).tolist()
print(f"{questions[0]} -> {passages[best[0]]}")
print(f"{sum(found == own for own, found in enumerate(best))} of {len(best)} questions found their own passage.")
