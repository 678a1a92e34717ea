"""A pytest plugin that skips the tests that need the Hub when it is out of reach. See docs/testing.md."""

import os
import re
from collections import Counter

import pytest
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

REASON = "needs the Hub, which is out of reach"
# The errors are found by name, since those of a script or a notebook arrive as text.
_NOT_CACHED = re.compile("LocalEntryNotFoundError|IncompleteSnapshotError|OfflineModeIsEnabled")
_MAY_SKIP = pytest.StashKey[bool]()


def pytest_addoption(parser):
    parser.addoption("--require-hub", action="store_true", help="Fail, and do not skip, if the Hub is out of reach.")


def _why_out_of_reach(timeout):
    try:
        get_hf_file_metadata(hf_hub_url("openai-community/gpt2", "config.json"), timeout=timeout)
    except Exception as error:  # Each version of the client raises the errors of another HTTP library.
        return repr(error)
    return None


def pytest_configure(config):
    config.addinivalue_line("markers", "hub: needs the Hugging Face Hub, and is skipped when that is out of reach")
    is_required = config.getoption("require_hub")
    # Only the first process asks. The workers of pytest-xdist inherit its answer, in HF_HUB_OFFLINE.
    if not hasattr(config, "workerinput") and (cause := _why_out_of_reach(timeout=120 if is_required else 10)):
        if is_required:
            raise pytest.UsageError(f"--require-hub was given, but the Hub is out of reach: {cause}")
        # The client would otherwise wait and try again for every file.
        os.environ["HF_HUB_OFFLINE"], constants.HF_HUB_OFFLINE = "1", True
    config.stash[_MAY_SKIP] = constants.HF_HUB_OFFLINE and not is_required


def pytest_runtest_setup(item):
    if item.config.stash[_MAY_SKIP] and item.get_closest_marker("hub"):
        pytest.skip(REASON)


def _skipped_if_for_want_of_the_hub(report, node):
    if report.failed and node.config.stash[_MAY_SKIP] and _NOT_CACHED.search(_errors_in(report)):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"Skipped: {REASON}")
    return report


def _errors_in(report):
    """The message of each error in the chain, without the source code that pytest shows around it."""
    chain = getattr(report.longrepr, "chain", None)
    if chain is None or not all(crash for _, crash, _ in chain):
        return report.longreprtext
    return "\n".join(crash.message for _, crash, _ in chain)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_if_for_want_of_the_hub((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _skipped_if_for_want_of_the_hub(report, collector) if isinstance(collector, pytest.Module) else report


def pytest_terminal_summary(terminalreporter):
    skipped = [report for report in terminalreporter.stats.get("skipped", ()) if REASON in str(report.longrepr)]
    counts = Counter("tests" if "::" in report.nodeid else "whole files" for report in skipped)
    if counts:
        listed = ", ".join(f"{kind}: {count}" for kind, count in counts.items())
        terminalreporter.write_line(
            f"The Hub is out of reach, so what needs it was skipped ({listed}). Pass -rs to see which.", yellow=True
        )
