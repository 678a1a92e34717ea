"""The parts behind the sampler."""
