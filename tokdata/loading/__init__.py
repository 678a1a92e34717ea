"""The parts behind the dataset, the sampler and the stream."""
