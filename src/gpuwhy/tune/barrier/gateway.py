"""A trial's only way onto the network: a proxy that passes on the requests that read, and refuses the others.

To see which kind an HTTPS request is, it answers for the server, with certificates that only these trials trust.
Their key is never stored. The server's own certificate is checked as the job would have checked it.
"""

from __future__ import annotations

import contextlib
import http.server
import os
import re
import select
import socket
import socketserver
import ssl
import threading
import warnings
from typing import Any
from urllib.parse import urlsplit

from gpuwhy.tune.barrier.other_processes import OtherProcesses

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # cryptography warns on import under an old Python
    import trustme

_READING = ("GET", "HEAD", "OPTIONS")
_READING_POSTS = re.compile(r"^/api/(models|datasets|spaces)/.+/paths-info/|/git-upload-pack$")  # the Hub's, and git's
_OF_ONE_HOP = ("connection", "keep-alive", "proxy-authorization", "proxy-connection", "transfer-encoding", "upgrade")
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_TRUSTED = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")
PIECE = 1 << 16
PATIENCE = 120.0


class Gateway(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close, request_queue_size = True, False, 128

    def __init__(self, scratch: str) -> None:
        super().__init__(("127.0.0.1", 0), _Request)
        self.port, self._file = self.server_address[1], os.path.join(scratch, "gateway.pem")
        self.authority = trustme.CA(organization_name="gpuwhy tune")
        self.authority.cert_pem.write_to_path(self._file)
        self._contexts: dict[str, ssl.SSLContext] = {}

    def variables(self) -> dict[str, str]:
        """The Hub's other protocol reads by requests that look like writes."""
        proxies = dict.fromkeys(_PROXIES, f"http://127.0.0.1:{self.port}")
        trusted = dict.fromkeys(_TRUSTED, self._file)
        return {**proxies, **trusted, "no_proxy": "", "NO_PROXY": "", "HF_HUB_DISABLE_XET": "1"}

    def open_for(self, refused: list[str]) -> None:
        """Call just before a trial starts."""
        self.other_processes, self.refused = OtherProcesses(self.port), refused
        self.fetched: list[str] = []  # the host of each request that was passed on

    def serve(self) -> None:
        """Call once it has started, since that forks."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def context_for(self, host: str) -> ssl.SSLContext:
        if host not in self._contexts:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.authority.issue_cert(host).configure_cert(context)
            self._contexts[host] = context
        return self._contexts[host]

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The trial is killed in the midst of its requests."""


class _Request(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Gateway
    _origin = ""  # within a tunnel
    _client: Any = None

    def do_CONNECT(self) -> None:
        place = urlsplit(f"//{self.path}")
        host, port = place.hostname or "", place.port or 443
        if self.server.other_processes.is_the_trials(host, port):
            with socket.create_connection((host, port)) as other:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                _join(self.connection, other)
            self.close_connection = True
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        secure = self.connection.recv(1, socket.MSG_PEEK) == b"\x16"
        if secure:
            try:
                self.request = self.server.context_for(host).wrap_socket(self.connection, server_side=True)
            except ssl.SSLError:  # the client trusts only certificates of its own choice
                self._note(f"{host}:{port}")
                raise
            self.setup()
        self._origin, self.close_connection = f"http{'s' * secure}://{self.path}", False

    def _pass_on(self) -> None:
        url = self._origin + self.path
        place = urlsplit(url)
        host = place.hostname or ""
        own = self.server.other_processes.is_the_trials(host, place.port or 80)
        reads = self.command in _READING or (self.command == "POST" and _READING_POSTS.search(place.path))
        if not own and not reads:
            self._note(f"{host} ({self.command})")
            self._discard_body()
            self.send_error(403, "A trial of gpuwhy tune may read from the network, but not send")
            return
        try:
            response = self._fetch(url, own)
        except OSError as error:
            self.send_error(502, f"gpuwhy tune could not reach {host}: {type(error).__name__}")
            return
        self.server.fetched += [host] * (not own)
        with response:
            self.send_response_only(response.status_code, response.reason)
            for name, value in response.raw.headers.items():
                if name.lower() not in _OF_ONE_HOP:
                    self.send_header(name, value)
            if "content-length" not in response.headers:
                self.send_header("Connection", "close")
            self.end_headers()
            for piece in response.raw.stream(PIECE, decode_content=False):
                self.wfile.write(piece)

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = _pass_on

    def _fetch(self, url: str, own: bool) -> Any:
        """Through the user's own proxy, if they have one. Redirections, cookies and logins stay the job's affair."""
        import requests

        self._client = self._client or requests.adapters.HTTPAdapter()
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _OF_ONE_HOP}
        request = requests.Request(self.command, url, headers, data=self.rfile.read(self._length())).prepare()
        request.url = url  # a signature may cover its very spelling
        given = next(filter(None, map(os.environ.get, _TRUSTED)), None) or ssl.get_default_verify_paths().cafile
        proxies = {} if own else requests.utils.get_environ_proxies(url)
        return self._client.send(request, stream=True, timeout=PATIENCE, verify=given or True, proxies=proxies)

    def _length(self) -> int:
        return int(self.headers.get("Content-Length") or 0)

    def _discard_body(self) -> None:
        """A client that is cut off while it sends tries again, where one that is refused gives up."""
        left = 0 if "Expect" in self.headers else self._length()
        while left > 0 and (piece := self.rfile.read(min(left, PIECE))):
            left -= len(piece)

    def handle_expect_100(self) -> bool:
        return True

    def _note(self, place: str) -> None:
        if place not in self.server.refused:
            self.server.refused.append(place)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _join(one: socket.socket, other: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while True:
            for source in select.select([one, other], [], [])[0]:
                data = source.recv(PIECE)
                if not data:
                    return
                (other if source is one else one).sendall(data)
