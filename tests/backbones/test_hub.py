import http.server
import threading

import pytest
from huggingface_hub import constants, hf_hub_download

from aiem_jax.backbones import hub
from aiem_jax.errors import AiemError

ANSWERS = {
    "private": (401, None, "Check the spelling; if it is private"),
    "misspelled": (404, "RepoNotFound", "no public model has that name"),
    "gated": (403, "GatedRepo", "Accept its terms"),
    "forbidden": (403, None, r"access was refused \(403\)"),
    "mistyped": (404, "RevisionNotFound", "no such revision"),
    "bare": (404, "EntryNotFound", r"me/bare on Hugging Face has no config\.json"),
}


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, code, _ = ANSWERS[self.path.split("/")[2]]
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def own_hub(monkeypatch, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            "huggingface_hub.hf_hub_download", lambda *file: hf_hub_download(*file, **options)
        )
        yield
        server.shutdown()


@pytest.mark.parametrize("name", ANSWERS)
def test_a_refusal_says_what_to_do(own_hub, name):
    with pytest.raises(AiemError, match=ANSWERS[name][2]):
        hub.model_file(f"me/{name}", "config.json")
