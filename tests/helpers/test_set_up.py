"""What docs/testing.md promises about the tests themselves."""

import sys
from pathlib import Path

from tests.helpers.checks import run

ROOT = Path(__file__).parents[2]
TESTS = """
import subprocess, sys
import pytest
from huggingface_hub import hf_hub_download

DOWNLOAD = "import huggingface_hub; huggingface_hub.hf_hub_download('owner/model', 'config.json')"

def test_passes():
    assert DOWNLOAD

def test_fails():
    name = "LocalEntryNotFoundError"  # This line is shown beside the failure.
    assert 1 == 2

def test_downloads():
    hf_hub_download("owner/model", "config.json")

def test_downloads_in_a_script():
    result = subprocess.run([sys.executable, "-c", DOWNLOAD], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

@pytest.mark.hub
def test_is_marked():
    assert DOWNLOAD
"""


def run_offline(folder, *options):
    launcher = [sys.executable, "-m", "pytest", "-p", "tests.helpers.hub", *options]
    environment = {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return run(TESTS, folder, launcher=launcher, fails=True, **environment)


def test_without_the_hub_only_what_needs_it_is_skipped(tmp_path):
    (tmp_path / "test_at_import.py").write_text(f"{TESTS}\nexec(DOWNLOAD)")
    printed = run_offline(tmp_path, "test_at_import.py").stdout
    assert "1 failed, 1 passed, 4 skipped" in printed
    assert "skipped (whole files: 1, tests: 3)" in printed


def test_a_run_that_requires_the_hub_fails_without_it(tmp_path):
    assert "the Hub is out of reach" in run_offline(tmp_path, "--require-hub").stderr


def test_the_quick_tests_have_a_file_from_the_folder_of_each_layer():
    files = [ROOT / line for line in (ROOT / "tests" / "quick.txt").read_text().splitlines()]
    assert all(file.is_file() for file in files)
    folders = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}
    assert folders - {file.parent.name for file in files} <= {"helpers", "integration"}
