"""What stores ids: `datasets.map`, Ray's `map_batches` and `tokdata encode`."""
