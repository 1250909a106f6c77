"""As much of Cloud Storage's JSON API as gcsfs and TensorStore use, on loopback."""

import functools
import itertools
import json
import re
import sys
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

NAME = "fake-bucket"
MISSING = 404, {"error": {"code": 404, "message": "No such object"}}


class Bucket(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.uploads, self.lock = {}, [], threading.Lock()
        self.generations = itertools.count(1)
        self.url = f"http://127.0.0.1:{self.server_port}"

    @property
    def environment(self):
        """Points both clients here, and keeps them from looking for credentials. Over plain HTTP,
        gcsfs does not ask what kind of bucket this is, and takes it for a standard one."""
        return {
            "STORAGE_EMULATOR_HOST": self.url,
            "EPATH_USE_TF": "false",
            "FSSPEC_GCS_TOKEN": "anon",
            "NO_GCE_CHECK": "true",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            "TENSORSTORE_GCS_HTTP_VERSION": "v1",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        }

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), ConnectionError):  # gcsfs drops requests that it races
            super().handle_error(*arguments)

    def put(self, name, content):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        about = {"name": name, "bucket": NAME, "size": str(len(content)), "kind": "storage#object"}
        about |= {"generation": str(next(self.generations)), "updated": now, "timeCreated": now}
        self.objects[name] = about, content
        return about

    def listing(self, prefix="", delimiter="", **_):
        items, folders = [], set()
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            if delimiter and delimiter in name[len(prefix) :]:
                folders.add(name[: name.index(delimiter, len(prefix)) + 1])
            else:
                items.append(self.objects[name][0])
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def serve(self):
        address = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = [unquote(part) for part in address.path.partition(f"/b/{NAME}")[2].split("/")[2:]]
        self.extra = {}
        with self.server.lock:
            status, answer = self.answer(parts, dict(parse_qsl(address.query)), body)
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for header in {"Content-Length": len(content), **self.extra}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def answer(self, parts, query, body):
        bucket, name = self.server, parts[0] if parts else query.get("name")
        about, content = bucket.objects.get(name, ({}, None))
        generation = about.get("generation", "0")
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, {"error": {"code": 412, "message": "Precondition failed"}}
        if self.path.startswith("/upload"):
            return 200, self.upload(query, body)
        if not parts:
            return 200, bucket.listing(**query)
        if content is None:
            return MISSING
        if query.get("ifGenerationNotMatch") == generation:
            return 304, b""
        if self.command == "DELETE" or "moveTo" in parts:
            del bucket.objects[name]
        if self.command == "DELETE":
            return 204, b""
        if self.command == "POST":
            copy = bucket.put(parts[-1], content)
            return 200, copy if "moveTo" in parts else {"done": True, "resource": copy}
        return self.download(about, content) if query.get("alt") == "media" else (200, about)

    def upload(self, query, body):
        bucket = self.server
        if "upload_id" in query:
            return bucket.put(bucket.uploads[int(query["upload_id"])], body)  # it fits one chunk
        if query["uploadType"] == "resumable":
            self.extra["Location"] = f"{bucket.url}/upload?upload_id={len(bucket.uploads)}"
            bucket.uploads.append(json.loads(body)["name"])
            return {}
        if query["uploadType"] == "multipart":
            _, about, content, _ = body.split(body.partition(b"\n")[0])
            name = json.loads(about.partition(b"\n\n")[2])["name"]
            return bucket.put(name, content.partition(b"\n\n")[2][:-1])
        return bucket.put(query["name"], body)

    def download(self, about, content):
        self.extra["x-goog-generation"] = about["generation"]
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not wanted or not content:
            return 200, content
        first, last = int(wanted[1]), min(int(wanted[2] or len(content)), len(content) - 1)
        self.extra["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return 206, content[first : last + 1]


@contextmanager
def serving():
    with Bucket() as bucket:
        threading.Thread(target=bucket.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield bucket
        finally:
            bucket.shutdown()


@contextmanager
def in_this_process(monkeypatch):
    """For epath only. TensorStore reads its address once a process, so Orbax needs a new one."""
    from etils.epath import backend, gpath
    from gcsfs import GCSFileSystem

    with serving() as bucket:
        client = GCSFileSystem(token="anon", endpoint_url=bucket.url, use_listings_cache=False)
        local = backend.fsspec_backend.fs
        monkeypatch.setattr(gpath, "_is_tf_installed", functools.cache(lambda: False))
        monkeypatch.setattr(
            backend.fsspec_backend, "fs", lambda path: client if "://" in str(path) else local(path)
        )
        yield bucket
