"""Train a small model to predict a number from a molecule, test it on new scaffolds, and save it.

By default the number is the polar surface area, and the molecules are the 5,000 from the NCI that RDKit ships.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from transformers import AutoModelForSequenceClassification, BertConfig, Trainer, TrainingArguments, set_seed

from tokdata import Encoder, TokenizingDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--tokenizer", default="smiles")
parser.add_argument(
    "--data", default=Path(RDConfig.RDDataDir, "NCI/first_5k.tpsa.csv"), help="a heading line, then SMILES,number"
)
parser.add_argument("--output", default="outputs/molecules")
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()
set_seed(0)
rdBase.SeedRandomNumberGenerator(0)


def random_smiles(row):
    return {"smiles": Chem.MolToSmiles(Chem.MolFromSmiles(row["smiles"]), doRandom=True)}


# Molecules that RDKit cannot read are left out, and the others are written as RDKit writes them.
table = pd.read_csv(args.data, names=["smiles", "value"], skiprows=1)
table = table[table["smiles"].map(Chem.MolFromSmiles).notna()]
table["smiles"] = table["smiles"].map(Chem.CanonSmiles)
table["scaffold"] = table["smiles"].map(MurckoScaffoldSmiles)

# The model learns numbers near 0 best. Its config keeps the scale, so that the served model can undo it.
scale = {"value_mean": table["value"].mean(), "value_std": table["value"].std()}
table["scaled"] = (table["value"] - scale["value_mean"]) / scale["value_std"]

# The bundled config has no "." for salts and lacks the letters of many metals. The report finds them all.
missing = TokenizingDataset(table, args.tokenizer, text="smiles").report().missing_tokens
print("The config lacks", missing)

# A random spelling can turn a bond round or need more ring numbers, so those characters are added too.
encoder = Encoder(args.tokenizer, add_tokens=[*missing, *"<>/\\@%0123456789"], max_length=512, padding="longest")

# Training sees a new spelling of a molecule each time. The test set keeps one, and shares no scaffold with it.
dataset = TokenizingDataset(table, encoder, text="smiles", labels="scaled", transform=random_smiles)
train, test = dataset.split(0.9, groups="scaffold")
test = test.without_transform()

sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
config = BertConfig(vocab_size=encoder.vocab_size, pad_token_id=encoder.pad_id, num_labels=1, **sizes, **scale)
model = AutoModelForSequenceClassification.from_config(config)
arguments = TrainingArguments(
    args.output, num_train_epochs=args.epochs, learning_rate=1e-3, per_device_train_batch_size=16, save_strategy="no"
)
trainer = Trainer(model, arguments, train_dataset=train, data_collator=train.collate)
trainer.train()
trainer.save_model()

error = abs(trainer.predict(test).predictions.ravel() - test.labels).mean() * config.value_std
baseline = abs(train.labels.mean() - test.labels).mean() * config.value_std
print(f"The mean error on new scaffolds is {error:.1f}. Always answering the mean gives {baseline:.1f}.")

# The saved tokenizer has the added tokens, so the served model reads a salt as the trained one did.
molecules = [Chem.CanonSmiles(smiles) for smiles in ["CC(=O)Oc1ccccc1C(=O)O", "CC(=O)[O-].[Na+]"]]
served = AutoModelForSequenceClassification.from_pretrained(args.output)
with torch.no_grad():
    scaled = served(**Encoder(args.output)(molecules)).logits[:, 0]
predictions = scaled * served.config.value_std + served.config.value_mean
print(dict(zip(molecules, predictions.tolist(), strict=True)))
