"""Storage that misbehaves as the real kinds do: a web server, S3, HDFS and a read-only disk."""

import base64
import errno
import hashlib
import os
import re
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow.fs
from pyarrow.fs import FileInfo, FileSelector, FileType

_DATE = "Wed, 01 Jan 2025 00:00:00 GMT"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # for `Expect: 100-continue`
    disable_nagle_algorithm = True

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.place, self.query = unquote(urlsplit(self.path).path), urlsplit(self.path).query
        status, content, headers = self.server.owner.reply(self)
        if status == 200 and (
            span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        ):
            status, content = 206, content[int(span[1]) : int(span[2]) + 1]
        self.send_response(status)
        for name, value in (
            {"Content-Length": len(content), "Connection": "close"} | headers
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass


class _Server:
    """`fault` sees each request first, and may answer it."""

    def __init__(self):
        self.files, self.fault = {}, lambda request: None

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner, self.host = self, f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class WebServer(_Server):
    """A request needs `secret`, as its password or in its query."""

    secret = ""

    def reply(self, request):
        login = base64.b64decode((request.headers["Authorization"] or "").removeprefix("Basic "))
        if self.secret not in f"{login.decode()} {request.query}":
            return 403, b"", {}
        if answer := self.fault(request):
            return answer
        content = self.files.get(request.place)
        return (404, b"", {}) if content is None else (200, content, {})


class FakeS3(_Server):
    """One bucket, `lake`. A request has a `key`, which for a listing is its prefix."""

    def reply(self, request):
        query = {name: values[0] for name, values in parse_qs(request.query).items()}
        request.is_listing = "list-type" in query
        key = request.key = query.get("prefix", request.place.removeprefix("/lake").lstrip("/"))
        if fault := self.fault(request):
            return self._error(*fault)
        if request.is_listing:
            return 200, self._listing(key, query.get("delimiter")), {}
        if request.command == "DELETE":
            self.files.pop(key, None)
            return 204, b"", {}
        if request.command == "PUT":
            self.files[key] = request.body
        if key not in self.files:
            return self._error(404, "NoSuchKey")
        content = b"" if request.command == "PUT" else self.files[key]
        return 200, content, {"ETag": self._etag(key), "Last-Modified": _DATE}

    def _etag(self, key):
        return f'"{hashlib.sha256(self.files[key]).hexdigest()}"'

    def _error(self, status, code, message="No."):
        said = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return status, said.encode(), {}

    def _listing(self, prefix, delimiter):
        entries = set()
        for key in (key for key in list(self.files) if key.startswith(prefix)):
            if delimiter and delimiter in key[len(prefix) :]:
                folder = key[: key.index(delimiter, len(prefix)) + 1]
                entries.add(f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>")
            else:
                facts = f"<Size>{len(self.files[key])}</Size><ETag>{self._etag(key)}</ETag>"
                entries.add(f"<Contents><Key>{key}</Key>{facts}</Contents>")
        return f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode()


class FakeHdfs:
    """Arrow's HadoopFileSystem over libhdfs, as their sources have it, on the local disk.

    `fault` sees each call to the name node first, and may return an errno for it.
    """

    type_name = "hdfs"
    OUTAGE = 255  # what libhdfs makes of a Java exception that it does not know

    def __init__(self):
        self._disk, self.fault = pyarrow.fs.LocalFileSystem(), lambda call, *paths: None

    def get_file_info(self, what):
        if isinstance(what, list):
            return [self.get_file_info(path) for path in what]
        if not isinstance(what, FileSelector):
            is_lost = self.fault("stat", what)
            return FileInfo(what, FileType.NotFound) if is_lost else self._disk.get_file_info(what)
        if self._is_file(what.base_dir):
            raise OSError("GetFileInfo expects base_dir of selector to be a directory")
        self._call("list", what.base_dir)
        return self._disk.get_file_info(what)

    def move(self, source, target):
        try:
            self._rename(source, target)
        except OSError:
            if not (self._is_file(source) and self._is_file(target)):
                raise
            self.delete_file(target)
            self._rename(source, target)

    def delete_file(self, path):
        self._call("delete", path, is_possible=os.path.isfile(path))
        os.remove(path)

    def delete_dir(self, path):
        self._call("delete", path)
        os.stat(path)
        self._disk.delete_dir(path)

    def create_dir(self, path, recursive):
        self._call("mkdir", path)
        os.makedirs(path, exist_ok=True)

    def open_input_file(self, path, **_):
        self._call("open", path)
        return self._disk.open_input_file(path)

    open_input_stream = open_input_file

    def open_output_stream(self, path, **options):
        self.create_dir(os.path.dirname(path), recursive=True)
        return self._disk.open_output_stream(path, **options)

    def _rename(self, source, target):
        is_free = os.path.isdir(os.path.dirname(target)) and not os.path.exists(target)
        self._call("rename", source, target, is_possible=is_free and os.path.exists(source))
        os.rename(source, target)

    def _is_file(self, path):
        return self.get_file_info(path).type == FileType.File

    def _call(self, call, *paths, is_possible=True):
        if number := self.fault(call, *paths) or (not is_possible and errno.EIO):
            raise OSError(number, f"HDFS {call} failed")


_read_only = []


def _refuse_writes(event, arguments):
    if _read_only and event in ("open", "os.mkdir", "os.remove", "os.rename", "os.rmdir"):
        is_write = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
        path = str(arguments[0])
        is_there = event == "os.mkdir" and os.path.exists(path)
        if is_write and not is_there and f"{path}/".startswith(tuple(_read_only)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)


sys.addaudithook(_refuse_writes)


@contextmanager
def read_only(folder):
    """As if it were mounted so, for this process. File modes would not stop root."""
    _read_only.append(f"{folder}/")
    try:
        yield
    finally:
        _read_only.pop()
