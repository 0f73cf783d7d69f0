"""As much of the Hugging Face hub as a download uses, on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def digest(contents):
    return hashlib.sha1(contents).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}
        self.downloads = set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def publish(self, name, folder):
        """As the newest revision of `name`."""
        files = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
        commit = digest(b"".join(files.values()))
        facts = {"id": name, "sha": commit, "siblings": [{"rfilename": file} for file in files]}
        tree = [
            {"type": "file", "path": file, "size": len(contents), "oid": digest(contents)}
            for file, contents in files.items()
        ]
        pages = {f"/{name}/resolve/{commit}/{file}": contents for file, contents in files.items()}
        pages[f"/api/models/{name}/tree/{commit}"] = json.dumps(tree).encode()
        for revision in ("main", commit):
            pages[f"/api/models/{name}/revision/{revision}"] = json.dumps(facts).encode()
        self.pages |= {path: (commit, contents) for path, contents in pages.items()}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        commit, contents = self.server.pages.get(urlsplit(self.path).path, (None, b""))
        self.send_response(200 if commit else 404)
        if commit:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", digest(contents))
        else:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", str(len(contents)))
        self.end_headers()
        return contents

    def do_GET(self):
        if "/resolve/" in self.path:
            self.server.downloads.add(self.path.rpartition("/")[2])
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass
