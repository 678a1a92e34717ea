"""Hub ids, against a small Hub that the test serves on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.helpers.checks import run
from tests.helpers.shapes import config_text

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
FILES = {
    COMMITS["main"]: {"tokenizer.json": config_text("wordlevel"), "config.json": '{"model_type": "llama"}'},
    COMMITS["v1"]: {"tokenizer.json": config_text("smiles")},
}
PROGRAM = """
import json
import huggingface_hub
from tokdata import Encoder

def outcome(name, **rules):
    try:
        return Encoder(name, **rules).vocab_size
    except (OSError, ValueError) as error:
        return str(error)

outcomes = {name: outcome(name) for name in ["owner/model", "owner/whisper-tiny.en", "owner/gated"]}
outcomes |= {revision: outcome("owner/model", revision=revision) for revision in ["v1", "v2"]}
outcomes["local"] = outcome("smiles", revision="v1")
huggingface_hub.hf_hub_download("owner/partial", "tokenizer.json")
huggingface_hub.constants.HF_HUB_OFFLINE = True
outcomes |= {"offline": outcome("owner/model"), "partial": outcome("owner/partial")}
print(json.dumps(outcomes))
"""


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body="", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body.encode()), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    def do_GET(self):
        parts = self.path.partition("?")[0].strip("/").split("/")
        is_api = parts[0] == "api"
        _, model, action, revision, *file = [*(parts[2:] if is_api else parts), "revision", "main"][:5]
        commit = COMMITS.get(revision, revision)
        if commit not in FILES:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        digests = {name: hashlib.sha1(text.encode()).hexdigest() for name, text in FILES[commit].items()}
        if action == "tree":
            listed = [{"type": "file", "path": name, "size": 1, "oid": digest} for name, digest in digests.items()]
            return self.reply(
                200, json.dumps([entry | {"size": len(FILES[commit][entry["path"]].encode())} for entry in listed])
            )
        if is_api:
            return self.reply(
                200, json.dumps({"id": model, "sha": commit, "siblings": [{"rfilename": name} for name in digests]})
            )
        if model == "gated":
            return self.reply(401, headers={"X-Error-Code": "GatedRepo"})
        if file[0] not in digests:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self.reply(200, FILES[commit][file[0]], {"ETag": digests[file[0]], "X-Repo-Commit": commit})

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        environment = {"HF_ENDPOINT": address, "HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "hub")}
        result = run(PROGRAM, folder, no_proxy="127.0.0.1", NO_PROXY="127.0.0.1", **environment)
        server.shutdown()
    return json.loads(result.stdout)


def test_a_revision(outcomes):
    assert (outcomes["owner/model"], outcomes["v1"]) == (128, 42)
    assert "at the revision 'v2'" in outcomes["v2"]
    assert "versions of a Hub id" in outcomes["local"]


def test_an_id_may_end_as_a_file_does(outcomes):
    assert outcomes["owner/whisper-tiny.en"] == 128


def test_a_gated_model_says_to_log_in(outcomes):
    assert "log in with `hf auth login`" in outcomes["owner/gated"]


def test_offline_a_cached_model_loads_and_a_partly_cached_one_does_not(outcomes):
    assert outcomes["offline"] == 128
    assert "only partly cached, without its config.json" in outcomes["partial"]
