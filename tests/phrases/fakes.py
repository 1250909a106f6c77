"""Stand-ins for an embedder and for a language model's server."""

import json
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np


class HashEmbedder:
    name, identity = "hash", "weights-1"

    def embed(self, texts):
        rows = np.array([np.random.default_rng(zlib.crc32(t.encode())).random(8) for t in texts])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@contextmanager
def chat_server(reply, models=("m",), whole_request=False):
    """Serves `reply(input text)`: an answer, a whole body, an HTTP status, or a status and a body.

    With `whole_request`, or for a request with pictures, `reply` is given the whole request.

    Gives its URL, and a list that fills with each request's headers and body.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.headers["Path"] = self.path
            requests.append((self.headers, request))
            question = request["messages"][-1]["content"]
            if isinstance(question, list) or whole_request:
                self.send(reply(request))
            else:
                self.send(reply(question.split("Input: ")[1].removesuffix(". Answer:")))

        def do_GET(self):
            self.send({"data": [{"id": name} for name in models]})

        def send(self, answer):
            status = answer if isinstance(answer, int) else 200
            if isinstance(answer, tuple):
                status, answer = answer
            if not isinstance(answer, dict):
                answer = {"choices": [{"message": {"content": answer}, "finish_reason": "stop"}]}
            body = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Retry-After-Ms", "1")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
