"""An S3 server and a web server on loopback, in a process of their own, which count what they send and can fail."""

import json
import logging
import os
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

KEY, SECRET = "DUMMYKEYFORTESTS", "dummy/secret+for+tests"


class Servers:
    """`folder` is served at `web`, and without support for ranges at `plain_web`. `s3` is the S3 server's address."""

    def __init__(self, folder):
        environment = os.environ | self.credentials()
        command = [sys.executable, __file__, str(folder)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment, cwd=folder
        )
        self.folder = folder
        self.s3, self.web, self.plain_web = (f"http://127.0.0.1:{port}" for port in self._answer())

    @staticmethod
    def credentials():
        return {
            "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1",
        }  # fmt: skip

    def environment(self):
        return self.credentials() | {"AWS_ENDPOINT_URL": self.s3}

    def _answer(self):
        return json.loads(self._process.stdout.readline())

    def _order(self, *order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return self._answer()

    def sent(self):
        """By path, the bytes of files that have been sent since the last call."""
        return Counter(self._order("sent"))

    def stop(self):
        self._order("stop")

    def start(self):
        """On the same ports, and with the same objects."""
        self._order("start")

    def drop_answers(self, count):
        """The next so many files that are asked for break off halfway."""
        self._order("drop", count)

    def restart_after(self, answers, seconds):
        self._order("restart", answers, seconds)

    def close(self):
        self._process.kill()
        self._process.communicate()


class _Host:
    def __init__(self, folder):
        from moto.moto_server.werkzeug_app import create_backend_app

        self._folder, self._s3 = folder, create_backend_app("s3")
        self._servers, self.ports = [], [0, 0, 0]
        self._sent, self._drops, self._answers_left, self._pause = Counter(), 0, -1, 0

    def _files(self, environ, start_response):
        from werkzeug.exceptions import Forbidden, NotFound
        from werkzeug.utils import send_from_directory

        path = environ["PATH_INFO"].lstrip("/")
        try:
            response = Forbidden() if "private" in path else send_from_directory(self._folder, path, environ)
        except NotFound as error:
            response = error
        return response(environ, start_response)

    def _watched(self, app, environ, start_response):
        body = app(environ, start_response)
        if environ["REQUEST_METHOD"] != "GET" or "list-type" in environ["QUERY_STRING"]:
            yield from body
            return
        content = b"".join(body)
        self._answers_left -= 1
        restarts = self._answers_left == 0
        if restarts:
            self.stop()
            threading.Timer(self._pause, self.start).start()
        if restarts or self._drops > 0:
            self._drops -= not restarts
            yield content[: len(content) // 2]
            raise ConnectionResetError
        self._sent[environ["PATH_INFO"]] += len(content)
        yield content

    def start(self):
        from werkzeug.serving import make_server

        self._servers = [
            make_server("127.0.0.1", self.ports[0], partial(self._watched, self._s3), threaded=True),
            make_server("127.0.0.1", self.ports[1], partial(self._watched, self._files), threaded=True),
            ThreadingHTTPServer(("127.0.0.1", self.ports[2]), partial(_Quiet, directory=self._folder)),
        ]
        self.ports = [server.server_address[1] for server in self._servers]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def sent(self):
        sent, self._sent = self._sent, Counter()
        return sent

    def drop(self, count):
        self._drops = count

    def restart(self, answers, seconds):
        self._answers_left, self._pause = answers, seconds


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        """Nothing is logged."""

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # A reader has seen enough of a file.
            return


if __name__ == "__main__":
    sys.path.pop(0)  # This folder's modules would hide others of the same names.
    logging.getLogger("werkzeug").disabled = True
    host = _Host(sys.argv[1])
    host.start()
    print(json.dumps(host.ports), flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(host, name)(*arguments)), flush=True)
