"""A web server on loopback that serves a folder, and remembers what it was asked for."""

import base64
import contextlib
import functools
import http.server
import threading


class Web:
    def __init__(self, folder, credentials=None, max_age=None, tls=None):
        self.folder, self.requests = folder, []
        folder.mkdir(parents=True, exist_ok=True)
        # Each request's Authorization header; and, from a path, the address that it has moved to.
        self.logins, self.redirects = [], {}
        requests, logins, redirects = self.requests, self.logins, self.redirects

        class Handler(http.server.SimpleHTTPRequestHandler):
            def do_GET(self):
                requests.append(self.path)
                logins.append(self.headers.get("Authorization"))
                expected = credentials and f"Basic {base64.b64encode(credentials.encode()).decode()}"
                if expected and self.headers.get("Authorization") != expected:
                    self.send_error(401)
                    return
                if self.path in redirects:
                    self.send_response(302)
                    self.send_header("Location", redirects[self.path])
                    self.end_headers()
                    return
                with contextlib.suppress(ConnectionError):  # fleet hangs up once the headers show nothing new.
                    super().do_GET()

            def end_headers(self):
                if max_age:
                    self.send_header("Cache-Control", f"max-age={max_age}")
                super().end_headers()

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
