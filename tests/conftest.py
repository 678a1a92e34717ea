import json

import pytest
from hypothesis import HealthCheck, settings

from tests.shapes import config_text
from tokdata.source.files import limits

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TOKDATA_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def small_chunks(monkeypatch):
    """Files of a few lines are then read in many chunks."""
    monkeypatch.setattr(limits, "CHUNK_BYTES", 64)


@pytest.fixture
def config_file(tmp_path):
    """Writes a shape's config with some keys replaced, and the model's other files beside it."""

    def write(shape="smiles", files=None, **keys):
        for name, content in (files or {}).items():
            (tmp_path / name).write_text(json.dumps(content))
        path = tmp_path / "tokenizer.json"
        path.write_text(json.dumps(json.loads(config_text(shape)) | keys))
        return path

    return write
