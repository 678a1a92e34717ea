"""Batches in real `transformers` models, and in `Trainer`."""

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, Trainer, TrainingArguments

from tests.helpers.shapes import HUB
from tokdata import Encoder, TokenizingDataset

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


@pytest.mark.parametrize("name", ["gpt2", "bert", "roberta", "mpnet"])
def test_left_padding_leaves_a_rows_output_as_it_is_alone(name):
    torch.manual_seed(0)
    model = AutoModel.from_config(AutoConfig.from_pretrained(HUB[name], **SMALL)).eval()
    alone = Encoder(HUB[name], padding="longest")("Short one.")
    batch = Encoder(HUB[name], padding_side="left")(["Short one.", "A neighbour that is a good deal longer."])
    expected = model(**alone).last_hidden_state[0]
    torch.testing.assert_close(model(**batch).last_hidden_state[0, -len(expected) :], expected, atol=1e-4, rtol=0)


class MeanOfEmbeddings(torch.nn.Module):
    """Its `forward` lacks the mask and the type ids, so `Trainer` removes them."""

    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(42, 2, padding_idx=0)

    def forward(self, input_ids, labels):
        logits = self.bag(input_ids)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def transformer(kind):
    sizes = SMALL | {"hidden_dim": 32, "vocab_size": 42}
    return lambda: AutoModelForSequenceClassification.from_config(AutoConfig.for_model(kind, **sizes))


@pytest.mark.filterwarnings("ignore:.*pin_memory.* no accelerator")
@pytest.mark.parametrize("make_model", [transformer("bert"), transformer("distilbert"), MeanOfEmbeddings])
def test_trainer_trains_saves_resumes_and_evaluates(make_model, tmp_path):
    source = {"text": ["CO"[n % 2] * (1 + n % 9) for n in range(80)], "y": [n % 2 for n in range(80)], "id": range(80)}
    train, valid = TokenizingDataset(source, "smiles", labels="y", keep="id", padding="longest").split(0.8)

    def trainer(epochs):
        torch.manual_seed(0)
        arguments = TrainingArguments(tmp_path, num_train_epochs=epochs, learning_rate=0.01)
        return Trainer(make_model(), arguments, train_dataset=train, eval_dataset=valid, data_collator=train.collate)

    first = trainer(3)
    untrained = first.evaluate()["eval_loss"]
    first.train()
    first.save_model(tmp_path / "model")
    assert (tmp_path / "model" / "model.safetensors").is_file()

    resumed = trainer(5)
    resumed.train(resume_from_checkpoint=True)
    assert resumed.state.global_step == 40
    assert resumed.evaluate()["eval_loss"] < first.evaluate()["eval_loss"] < untrained
    assert resumed.predict(valid).label_ids.tolist() == (valid.rows % 2).tolist()
