import http.client
import threading

from cheroot import wsgi


def stock(environ, start_response):
    body = environ["PATH_INFO"].encode() * 4
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


def build():
    server = wsgi.Server(("127.0.0.1", 0), stock, numthreads=2, timeout=600)
    listening = threading.Event()

    def serve():  # The server's workers are daemons only if a daemon starts them.
        server.prepare()
        listening.set()
        server.serve()

    threading.Thread(target=serve, daemon=True).start()
    listening.wait(10)
    client = http.client.HTTPConnection("127.0.0.1", server.bind_addr[1])

    def fetch(path):
        client.request("GET", path)
        return len(client.getresponse().read())

    return lambda: fetch("/stock/17") + fetch("/stock/204")
