"""The usual way to each task's batches: a function for `datasets.map`, and then a collator."""

from functools import partial

from sentence_transformers.sentence_transformer.data_collator import SentenceTransformerDataCollator
from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorForMultipleChoice,
    DataCollatorForSeq2Seq,
    DataCollatorForTokenClassification,
    DataCollatorWithPadding,
)  # fmt: skip
from trl.trainer.dpo_trainer import DataCollatorForPreference


def causal(tokenizer):
    def encode(batch):
        return tokenizer([text + tokenizer.eos_token for text in batch["text"]], truncation=True, max_length=512)

    return encode, DataCollatorForLanguageModeling(tokenizer, mlm=False)


def masked(tokenizer):
    def encode(batch):
        return tokenizer(batch["text"], truncation=True, max_length=512, return_special_tokens_mask=True)

    return encode, DataCollatorForLanguageModeling(tokenizer)


def completion(tokenizer):
    def encode(batch):
        prompts = tokenizer([question + "\n" for question in batch["question"]])["input_ids"]
        answers = tokenizer([answer + tokenizer.eos_token for answer in batch["answer"]])["input_ids"]
        pairs = list(zip(prompts, answers, strict=True))
        return {"input_ids": [p + a for p, a in pairs], "labels": [[-100] * len(p) + a for p, a in pairs]}

    return encode, DataCollatorForSeq2Seq(tokenizer)


def chat(tokenizer):
    """The prompt's length gives the mask, which is the fastest way, and right for one turn."""

    def encode(batch):
        render = tokenizer.apply_chat_template
        rows = render(batch["messages"], return_dict=False)
        prompts = render([row[:-1] for row in batch["messages"]], add_generation_prompt=True, return_dict=False)
        labels = [[-100] * len(prompt) + row[len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)]
        return {"input_ids": rows, "labels": labels}

    return encode, DataCollatorForSeq2Seq(tokenizer)


def _preference(tokenizer, encode_prompts, encode_whole):
    """As TRL does it: each answer's ids are what follows the prompt's when the two are tokenized together."""

    def encode(batch):
        prompts = encode_prompts(batch["prompt"])
        rows = {"prompt_ids": prompts}
        for side in ("chosen", "rejected"):
            whole = encode_whole([prompt + answer for prompt, answer in zip(batch["prompt"], batch[side], strict=True)])
            rows[f"{side}_ids"] = [ids[len(prompt) :] for ids, prompt in zip(whole, prompts, strict=True)]
        return rows

    return encode, DataCollatorForPreference(tokenizer.pad_token_id)


def preferred_texts(tokenizer):
    def ended(texts):
        return tokenizer([text + tokenizer.eos_token for text in texts])["input_ids"]

    return _preference(tokenizer, lambda texts: tokenizer(texts)["input_ids"], ended)


def preferred_chats(tokenizer):
    render = partial(tokenizer.apply_chat_template, return_dict=False)
    return _preference(tokenizer, partial(render, add_generation_prompt=True), render)


def seq2seq(tokenizer):
    return lambda batch: tokenizer(batch["question"], text_target=batch["answer"]), DataCollatorForSeq2Seq(tokenizer)


def words(tokenizer):
    def encode(batch):
        rows, labels = tokenizer(batch["words"], is_split_into_words=True), []
        for number, tags in enumerate(batch["tags"]):
            ids = rows.word_ids(number)
            pairs = zip(ids, [None, *ids], strict=False)
            labels.append([-100 if word is None or word == last else tags[word] for word, last in pairs])
        return {**rows, "labels": labels}

    return encode, DataCollatorForTokenClassification(tokenizer)


def answers(tokenizer):
    def encode(batch):
        rules = {"max_length": 384, "stride": 128, "truncation": "only_second", "return_overflowing_tokens": True}
        rows, starts, ends = tokenizer(batch["question"], batch["context"], **rules), [], []
        for window, source in enumerate(rows.pop("overflow_to_sample_mapping")):
            start, text = (batch["answers"][source][key][0] for key in ("answer_start", "text"))
            first, last = (rows.char_to_token(window, place, 1) for place in (start, start + len(text) - 1))
            starts.append(0 if None in (first, last) else first)
            ends.append(0 if None in (first, last) else last)
        return {**rows, "start_positions": starts, "end_positions": ends}

    return encode, DataCollatorWithPadding(tokenizer)


def spans(tokenizer, classes):
    """`char_to_token` finds a span's ends, which is faster than going through the offsets of every token."""
    ids = {name: place for place, name in enumerate(classes)}

    def encode(batch):
        rows, labels = tokenizer(batch["text"]), []
        for number, row_spans in enumerate(batch["spans"]):
            tags = [-100, *[ids["O"]] * (len(rows["input_ids"][number]) - 2), -100]
            for span in row_spans:
                first, last = (rows.char_to_token(number, place) for place in (span["start"], span["end"] - 1))
                tags[first : last + 1] = [ids["B-" + span["label"]]] + [ids["I-" + span["label"]]] * (last - first)
            labels.append(tags)
        return {**rows, "labels": labels}

    return encode, DataCollatorForTokenClassification(tokenizer)


def choices(tokenizer):
    def encode(batch):
        count = len(batch["options"][0])
        questions = [question for question in batch["question"] for _ in range(count)]
        pairs = tokenizer(questions, [option for options in batch["options"] for option in options])
        rows = {name: [flat[at : at + count] for at in range(0, len(flat), count)] for name, flat in pairs.items()}
        return {**rows, "labels": batch["label"]}

    return encode, DataCollatorForMultipleChoice(tokenizer)


def contrastive(tokenizer):
    """sentence-transformers maps nothing. Its collator gives each column of each batch to the tokenizer."""

    def preprocess(texts, prompt=None, task=None):
        return tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")

    return None, SentenceTransformerDataCollator(preprocess)
