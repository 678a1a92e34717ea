"""Writes the pairs in this folder with Megatron's own builder: python tests/storing/megatron/write.py

It needs megatron-core, which is too large for the tests themselves. Version 0.16.1 wrote the stored ones.
"""

from pathlib import Path

DOCUMENTS = [[5, 6, 7, 1], [6, 1], [1], [7, 7, 5, 6, 5, 1]]
"""The ids of "a b ab", "b", "" and "ab ab a b a" under the tokenizer "wordlevel", each with its end token."""
ID_TYPES = ["uint8", "int8", "int16", "uint16", "int32", "int64"]

if __name__ == "__main__":
    import numpy as np
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    def write(name, id_type, sequence_lengths=lambda ids: [len(ids)], mode=None):
        prefix = Path(__file__).with_name(name)
        builder = IndexedDatasetBuilder(f"{prefix}.bin", getattr(np, id_type), multimodal=mode is not None)
        for ids in DOCUMENTS:
            lengths = sequence_lengths(ids)
            builder.add_document(ids, lengths, None if mode is None else [mode] * len(lengths))
        builder.finalize(f"{prefix}.idx")

    for id_type in [*ID_TYPES, "float32"]:
        write(id_type, id_type)
    write("sentences", "uint16", lambda ids: [1, 0, len(ids) - 1])
    write("text_mode", "int32", mode=0)
    write("image_mode", "int32", mode=1)
