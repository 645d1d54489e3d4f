"""The part of the Hub's HTTP API that a push and a download use, on loopback."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

COMMIT = "c" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs = {}, {}
        self.faults = []  # (part of a path, status or None to hang up), each used once


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def answer(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if fault := next((fault for fault in hub.faults if fault[0] in path), None):
            hub.faults.remove(fault)
            return fault[1] and self.reply(fault[1], {"error": "not now"}, Retry_After=0)
        if path.startswith("/blobs/"):
            hub.blobs[path.removeprefix("/blobs/")] = body
            return self.reply(200)
        if token not in ("write", "read"):
            return self.reply(401, {"error": "Invalid credentials"})
        if self.command == "POST" and token == "read":
            return self.reply(403, {"error": "Forbidden"})
        if path == "/api/validate-yaml":
            return self.reply(200, {})
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        found = re.fullmatch(r"(/api)?(?:/(model|space)s)?/([^/]+/[^/]+?)(?:\.git)?(?:/(\w+)/?(.*))?", path)
        if not found or (repo := hub.repos.get((found[2] or "model", found[3]))) is None:
            return self.reply(404, {"error": "Repository not found"}, X_Error_Code="RepoNotFound")
        return getattr(self, found[4] or "revision")(repo, found[5], body)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def create(self, request):
        kind, name = request.get("type") or "model", f"{request['organization']}/{request['name']}"
        url = f"{self.server.url}/{'spaces/' if kind == 'space' else ''}{name}"
        if (kind, name) in self.server.repos:
            return self.reply(409, {"error": "You already created this repo", "url": url})
        private = request.get("private") or request.get("visibility") == "private"
        self.server.repos[kind, name] = {"id": name, "private": private, "files": {}}
        return self.reply(200, {"url": url})

    def revision(self, repo, *_):
        siblings = [{"rfilename": name} for name in repo["files"]]
        self.reply(200, {"id": repo["id"], "private": repo["private"], "sha": COMMIT, "siblings": siblings})

    def tree(self, repo, *_):
        self.reply(
            200, [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in repo["files"].items()]
        )

    def preupload(self, repo, _, body):
        modes = {
            file["path"]: "lfs" if file["path"].endswith(".safetensors") else "regular"
            for file in json.loads(body)["files"]
        }
        self.reply(
            200, {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}
        )

    def info(self, repo, _, body):  # the Git LFS batch API
        objects = [
            item | {"actions": {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}}
            for item in json.loads(body)["objects"]
        ]
        self.reply(200, {"transfer": "basic", "objects": objects})

    def commit(self, repo, _, body):
        for line in map(json.loads, body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "deletedFile":
                del repo["files"][value["path"]]
            elif key != "header":
                content = base64.b64decode(value["content"]) if key == "file" else self.server.blobs[value["oid"]]
                repo["files"][value["path"]] = content
        self.reply(200, {"commitOid": COMMIT, "commitUrl": f"{self.server.url}/{repo['id']}/commit/{COMMIT}"})

    def resolve(self, repo, rest, _):
        if (content := repo["files"].get(rest.partition("/")[2])) is None:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        return self.reply(200, content, ETag=f'"{hashlib.sha256(content).hexdigest()}"', X_Repo_Commit=COMMIT)
