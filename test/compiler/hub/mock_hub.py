"""A model hub on loopback that answers as the real one does, and misbehaves on request."""

import hashlib
import json
import ssl
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

MODEL = "owner/model"
# Files that a model may have, and that change what is compiled.
SETTINGS = [
    "hf_quant_config.json",
    "quantize_config.json",
    "quant_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "additional_chat_templates/default.jinja",
]


@dataclass
class Request:
    method: str
    path: str
    authorization: str | None
    range: str | None


@dataclass
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes = b""
    # The connection breaks after this many bytes.
    cut: int | None = None


class Server:
    def __init__(self, answer: Callable[[Request], Reply], certificate: Path | None = None):
        self.requests: list[Request] = []
        requests = self.requests

        class Handler(BaseHTTPRequestHandler):
            timeout = 30

            def do_GET(self):
                headers = self.headers
                requests.append(
                    request := Request(
                        self.command, self.path, headers["Authorization"], headers["Range"]
                    )
                )
                reply = answer(request)
                self.send_response(reply.status)
                for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(reply.body[: reply.cut])

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self) -> None:
        self.server.shutdown()
        self.server.server_close()


def etag_of(name: str, content: bytes) -> str:
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def file_reply(request: Request, content: bytes, headers: dict[str, str]) -> Reply:
    if not request.range:
        return Reply(200, headers, content)
    start = int(request.range.removeprefix("bytes=").removesuffix("-"))
    if start >= len(content):
        return Reply(416, {})
    span = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
    return Reply(206, headers | span, content[start:])


class MockHub:
    """Small files redirect within the hub, and weights to a storage server on another port."""

    def __init__(self):
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.required_token: str | None = None
        # A test's chance to change any reply.
        self.tamper: Callable[[Request, Reply], Reply] = lambda _, reply: reply
        self.front = Server(lambda request: self.tamper(request, self.answer(request)))
        self.storage = Server(lambda request: self.tamper(request, self.answer_storage(request)))

    def push(self, files: dict[str, bytes], ref: str = "main") -> str:
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.refs[ref] = files, commit
        return commit

    def fail(self, replies: Iterable[Reply], method: str = "HEAD", name: str = "") -> None:
        """Gives these replies to the next such requests for files that end in `name`."""
        left = iter(replies)

        def tamper(request: Request, reply: Reply) -> Reply:
            is_meant = request.method == method and request.path.endswith(name)
            return next(left, reply) if is_meant else reply

        self.tamper = tamper

    def stop(self) -> None:
        self.front.stop()
        self.storage.stop()

    def answer(self, request: Request) -> Reply:
        path = urlsplit(request.path).path
        if commit := self.refs.get(path.removeprefix(f"/api/models/{MODEL}/revision/")):
            files = [{"rfilename": name} for name in self.commits[commit]]
            return Reply(200, {}, json.dumps({"sha": commit, "siblings": files}).encode())
        if not path.startswith(f"/{MODEL}/"):
            return Reply(401, {"X-Error-Code": "RepoNotFound"})
        if self.required_token and request.authorization != f"Bearer {self.required_token}":
            return Reply(401, {"X-Error-Code": "GatedRepo"})
        route, revision, name = map(unquote, path.removeprefix(f"/{MODEL}/").split("/", 2))
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        if (content := self.commits[commit].get(name)) is None:
            return Reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        etag = f'"{etag_of(name, content)}"'
        if route == "resolved":
            return file_reply(request, content, headers | {"ETag": f"W/{etag}"})
        location = f"/{MODEL}/resolved/{commit}/{quote(name)}"
        if name.endswith(".safetensors"):
            location = f"{self.storage.url}/{commit}/{quote(name)}"
            headers |= {"X-Linked-ETag": etag, "X-Linked-Size": str(len(content))}
        return Reply(307, headers | {"Location": location}, b"Redirecting")

    def answer_storage(self, request: Request) -> Reply:
        commit, name = map(unquote, urlsplit(request.path).path[1:].split("/", 1))
        return file_reply(request, self.commits[commit][name], {"ETag": '"of-the-storage"'})
