"""The Hub's API for data sets on loopback, with a second server as the CDN that has its large files."""

import collections
import dataclasses
import hashlib
import http.server
import json
import re
import threading
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

_API = re.compile(
    r"/api/(?:datasets|models)/([^/]+/[^/]+)(?:/(revision|tree|paths-info|auth-check)(?:/([^/]+)(?:/(.*))?)?)?"
)
_RESOLVE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")
_MAX_BYTES_IN_GIT = 1000


class Request(NamedTuple):
    kind: str  # "revision", "tree", "paths-info", "auth-check", "resolve" or "cdn"
    method: str
    range: str | None
    authorization: str | None


@dataclasses.dataclass
class Answer:
    status: int
    headers: dict = dataclasses.field(default_factory=dict)
    body: bytes = b""
    sent: int | None = None  # the connection is closed after this many bytes of the body
    states_length: bool = True


@dataclasses.dataclass
class Repository:
    commits: dict = dataclasses.field(default_factory=dict)
    refs: dict = dataclasses.field(default_factory=dict)
    access: str = "public"  # or "private" or "gated"


def error(status, code, message):
    headers = {"X-Error-Message": quote(message, safe=" /:.,")} | ({"X-Error-Code": code} if code else {})
    return Answer(status, headers, json.dumps({"error": message}).encode())


def _json(content, **headers):
    return Answer(200, {"Content-Type": "application/json", **headers}, json.dumps(content).encode())


def _entries(files):
    """By path. The size of a large file is that of its content, and its pointer's is apart."""
    entries = {}
    for name, content in files.items():
        for slash in re.finditer("/", name):
            folder = name[: slash.start()]
            entries[folder] = {"type": "directory", "oid": "0" * 40, "size": 0, "path": folder}
        entries[name] = {"type": "file", "oid": hashlib.sha1(content).hexdigest(), "size": len(content), "path": name}
        if len(content) > _MAX_BYTES_IN_GIT:
            digest = hashlib.sha256(content).hexdigest()
            entries[name] |= {"lfs": {"oid": digest, "size": len(content), "pointerSize": 130}, "xetHash": digest[::-1]}
    return entries


class MockHub:
    TOKEN = "hf_madeUpForTheseTests"  # the one that may read private and gated data sets

    def __init__(self):
        self.repositories = collections.defaultdict(Repository)
        self.renamed = {}
        self.requests = []
        self.page_size = 1000
        self.serves_ranges = True
        #: By kind of request. Each is used once, to turn the right answer into the one that is sent.
        self.faults = collections.defaultdict(collections.deque)
        self._large_files = {}
        self._servers = [self._serve(self._answer_as_hub), self._serve(self._answer_as_cdn)]
        self.url = f"http://127.0.0.1:{self._servers[0].server_port}"
        self.cdn_url = f"http://localhost:{self._servers[1].server_port}"

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def push(self, name, files, ref="main", access="public"):
        """Makes a commit that has just these files, and gives its hash."""
        repository = self.repositories[name]
        commit = hashlib.sha1(f"{name} {len(repository.commits)} {files}".encode()).hexdigest()
        repository.commits[commit] = {
            path: content.encode() if isinstance(content, str) else content for path, content in files.items()
        }
        repository.refs[ref], repository.access = commit, access
        return commit

    def store_on_cdn(self, content):
        self._large_files[digest := hashlib.sha256(content).hexdigest()] = content
        return digest

    def count(self, *kinds):
        return sum(request.kind in kinds for request in self.requests)

    def api_calls(self):
        return len(self.requests) - self.count("resolve", "cdn")

    def _serve(self, answer_to):
        hub = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def respond(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                kind, answer = answer_to(self)
                hub.requests.append(Request(kind, self.command, self.headers["Range"], self.headers["Authorization"]))
                if hub.faults[kind]:
                    answer = hub.faults[kind].popleft()(answer)
                self.send_response(answer.status)
                length = {"Content-Length": len(answer.body)} if answer.states_length else {}
                for name, value in (answer.headers | length).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(answer.body[: answer.sent])
                self.close_connection = answer.sent is not None or not answer.states_length

            do_GET = do_HEAD = do_POST = respond

            def log_message(self, *_):
                pass

        class Server(http.server.ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, request, client_address):
                """A client hangs up on an answer that it does not want."""

        server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        return server

    def _answer_as_cdn(self, request):
        return "cdn", self._content(request, self._large_files[urlsplit(request.path).path[1:]], {})

    def _content(self, request, content, headers):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if not wanted or not self.serves_ranges:
            return Answer(200, headers, content)
        start, end = int(wanted[1]), min(int(wanted[2] or len(content)) + 1, len(content))
        if start >= len(content):
            return Answer(416, {"Content-Range": f"bytes */{len(content)}"})
        return Answer(206, headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}, content[start:end])

    def _answer_as_hub(self, request):
        path = urlsplit(request.path).path
        if not (route := _API.fullmatch(path) or _RESOLVE.fullmatch(path)):
            return "other", error(404, None, "No such page")
        name, kind, revision, inner = route[1], route[2] or "revision", route[3] or "main", route[4] or ""
        if name in self.renamed:
            return kind, Answer(307, {"Location": request.path.replace(name, self.renamed[name], 1)})
        refusal = self._refusal(request.headers["Authorization"], name, kind)
        return kind, refusal or self._answer(request, name, kind, unquote(revision), unquote(inner))

    def _refusal(self, authorization, name, kind):
        repository = self.repositories.get(name)
        access = repository and ("public" if authorization == f"Bearer {self.TOKEN}" else repository.access)
        if access in (None, "private"):
            return error(404 if authorization else 401, "RepoNotFound", "Repository not found")
        if access == "gated" and kind in ("resolve", "auth-check"):
            return error(403 if authorization else 401, "GatedRepo", f"Access to dataset {name} is restricted.")
        return None

    def _answer(self, request, name, kind, revision, inner):
        repository = self.repositories[name]
        commit = repository.refs.get(revision, revision)
        if kind == "auth-check":
            return Answer(200, body=b"OK")
        if (files := repository.commits.get(commit)) is None:
            return error(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        if kind == "revision":
            about = {"id": name, "sha": commit, "gated": repository.access == "gated" and "auto"}
            return _json(about | {"siblings": [{"rfilename": path} for path in files]})
        if kind == "paths-info":
            entries = _entries(files)
            return _json([entries[path] for path in parse_qs(request.body.decode())["paths"] if path in entries])
        if kind == "tree":
            return self._page(request, _entries(files), inner)
        if inner not in files:
            return error(404, "EntryNotFound", "Entry not found")
        return self._resolved(request, files[inner], commit)

    def _page(self, request, entries, folder):
        if folder and entries.get(folder, {}).get("type") != "directory":
            return error(404, "EntryNotFound", f"{folder} does not exist")
        url = urlsplit(request.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        prefix, is_recursive = f"{folder}/".lstrip("/"), query.get("recursive", "").lower() == "true"
        below = [
            path for path in entries if path.startswith(prefix) and (is_recursive or "/" not in path[len(prefix) :])
        ]
        start = int(query.get("cursor", 0))
        end = start + self.page_size
        link = {"Link": f'<{self.url}{url.path}?{urlencode(query | {"cursor": end})}>; rel="next"'}
        return _json([entries[path] for path in below[start:end]], **(link if end < len(below) else {}))

    def _resolved(self, request, content, commit):
        headers = {"X-Repo-Commit": commit, "Accept-Ranges": "bytes"}
        if len(content) <= _MAX_BYTES_IN_GIT:
            return self._content(request, content, headers | {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'})
        digest = self.store_on_cdn(content)
        location = f"{self.cdn_url}/{digest}?Signature=signed"
        linked = {"X-Linked-Size": len(content), "X-Linked-Etag": f'"{digest}"', "Location": location}
        return Answer(302, headers | linked, b"Found.")
