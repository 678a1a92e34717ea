import json
import multiprocessing
import os
import uuid
from pathlib import Path

import boto3
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

from tests.helpers.servers import Servers
from tests.helpers.shapes import config_text
from tokdata.loading import readers
from tokdata.source.files import limits

pytest_plugins = ["tests.helpers.hub"]

# Tests patch limits and use lambdas, which only a forked worker inherits. Those of other start methods name theirs.
multiprocessing.set_start_method("fork", force=True)

# Every run draws the same examples. The parent is named because Hypothesis starts from another profile where it
# detects CI, and pyproject.toml pins its version because each one draws differently.
settings.register_profile(
    "seeded", settings.get_profile("default"), derandomize=True, database=None, deadline=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")
# Hypothesis also draws constants from every module imported from outside site-packages, and has no setting for that.
# The examples would depend on how tokdata is installed, on every edit to it, and on which tests ran before.
providers._get_local_constants = Constants


def pytest_xdist_auto_num_workers(config):
    """One for each core. The tests of one file need none, and then `-s` and `breakpoint()` work as usual."""
    paths = {Path(argument.partition("::")[0]) for argument in config.args}
    if len(paths) == 1 and paths.pop().suffix == ".py":
        return 0
    # torch's idle threads would otherwise spin on the cores that the other workers need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TOKDATA_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def running_servers(tmp_path_factory):
    running = Servers(tmp_path_factory.mktemp("served"))
    yield running
    running.close()


@pytest.fixture
def servers(running_servers, monkeypatch):
    """Every S3 client is pointed at the local server, with dummy keys."""
    for name, value in running_servers.environment().items():
        monkeypatch.setenv(name, value)
    return running_servers


@pytest.fixture
def bucket(servers):
    """A new bucket's URL, and a function that puts bytes in it under a name."""
    name = f"bucket-{uuid.uuid4().hex}"
    client = boto3.client("s3", endpoint_url=servers.s3)
    client.create_bucket(Bucket=name)
    return f"s3://{name}", lambda key, content: client.put_object(Bucket=name, Key=key, Body=content)


@pytest.fixture
def small_chunks(monkeypatch):
    """Files of a few lines are then read in many chunks."""
    monkeypatch.setattr(limits, "CHUNK_BYTES", 64)


@pytest.fixture
def no_held_items(monkeypatch):
    """Datasets then encode their items at each read, as they do for a large source on disk."""
    monkeypatch.setattr(readers, "SMALL_BYTES", -1)
    monkeypatch.setattr(readers, "may_hold_items", lambda columns: False)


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
