"""A small HTTP server that sleeps, so that its times hold on a busy machine. Variables choose how it misbehaves."""

SERVER = """
import http.server, itertools, os, subprocess, threading, time

get, began, numbers, serial = os.environ.get, time.monotonic(), itertools.count(), threading.Lock()

def look_up():
    time.sleep(float(get("SECONDS_A_REQUEST", 0.002)))

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = get("PROTOCOL", "HTTP/1.1")
    disable_nagle_algorithm = True

    def do_GET(self):
        body, number = self.rfile.read(int(self.headers.get("Content-Length", 0))), next(numbers)
        if number == int(get("DIES_AT", -1)):
            print("out of luck", flush=True)
            os._exit(7)
        with serial:
            if get("STALLS_EVERY"):
                period, stall = float(get("STALLS_EVERY")), float(get("STALLS_FOR", 0.3))
                into_stall = (time.monotonic() - began) % period - period / 2
                time.sleep(stall - into_stall if 0 <= into_stall < stall else 0)
            look_up()
        if get("RECORDING"):
            __import__("torch").launch(get("RECORDING"))
        is_known = self.path.startswith("/work") and self.headers.get("Authorization") == get("WANTED_PASSWORD")
        status = int(get("STATUS", 200)) if number >= int(get("GOOD_REPLIES", 0)) else 200
        reply = body or get("REPLY", "done").encode()
        self.send_response(status if is_known else 404)
        self.send_header("Content-Length", str(len(reply)))
        if get("LINGERS"):
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(reply)
        if get("LINGERS"):
            self.rfile.read()

    do_POST = do_GET

    def log_message(self, *_):
        pass

def flush_often():
    while True:
        time.sleep(0.05)
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass

if get("FLUSHES"):
    threading.Thread(target=flush_often, daemon=True).start()
if get("NOTES"):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open(get("NOTES"), "a") as notes:
        print(os.getpid(), child.pid, file=notes)
kind = http.server.HTTPServer if get("PROTOCOL") else http.server.ThreadingHTTPServer
server = kind(("127.0.0.1", int(get("OWN_PORT") or get("PORT"))), Handler)
print("serving now")
server.serve_forever()
"""

SERVED = 'server.command = "exec python serve.py"\n'
