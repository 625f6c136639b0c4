"""A web server on loopback, whose paths misbehave by name, and a file transfer plug-in."""

import base64
import gzip
import http.server
import sys
import threading
from collections import Counter

PASSWORD = "s3cr3t-word"
ZIPPED = gzip.compress(b"zipped", mtime=0)  # Part of a test's id, which all workers must share.

# Serves store://NAME from the folder in $STORE. The name says how it should go wrong.
PLUGIN = f"""#!{sys.executable} -IS
import os, re, shutil, sys, time
if sys.argv[1] == "-classad":
    sys.exit(print('SupportedMethods = "Store"\\nMultipleFileSupport = true'))
with open(sys.argv[2]) as asked, open(sys.argv[4], "w") as answers:
    for url, local in re.findall(r'Url = "(.*?)"; LocalFileName = "(.*?)"', asked.read()):
        name = url.split("://")[1].split("?")[0]
        stored = os.environ["STORE"] + "/" + name
        if name == "hangs":
            os.symlink(str(os.getpid()), stored)
            time.sleep(100)
        if name == "crashes":
            sys.exit("no luck with " + url)
        if name == "refuses":
            print(f'[ TransferUrl = "{{url}}"; TransferSuccess = false;', file=answers)
            print(f'  TransferError = "bad [token] {{url.split("=")[-1]}}" ]', file=answers)
        elif name != "silent":
            if name != "lies":
                shutil.copy(*((local, stored) if "-upload" in sys.argv else (stored, local)))
            print(f'[ TransferUrl = "{{url}}"; TransferSuccess = true ]', file=answers)
"""


class Server(http.server.ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.private_url = self.url.replace("//", f"//ann:{PASSWORD}@") + "/private"
        self.files, self.asked = {}, Counter()
        self.resume, self.hung_up = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.resume.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.asked[path] += 1
        how, _, rest = path[1:].partition("/")
        if how == "private":
            login = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
            is_known = self.headers["Authorization"] == f"Basic {login}"
            how, path = "" if is_known else "401", f"/{rest}"
        if how in ("302", "307"):
            self.answer(int(how), Location=f"/{rest}")
        elif how in ("loop", "to-file"):
            self.answer(302, Location=path if how == "loop" else f"file:///{rest}")
        elif how.isdigit():
            self.answer(int(how), b"an error page")
        elif how == "short" or (how == "flaky" and server.asked[path] == 1):
            self.answer(200, b"half of it", length=20)
        elif how == "chunks":
            self.answer(200, b"4\r\nhalf\r\n", length=None, Transfer_Encoding="chunked")
        elif how == "zipped":
            self.answer(200, ZIPPED, Content_Encoding="gzip")
        elif how == "stalls" and not server.resume.is_set():
            self.answer(200, b"half of it", length=20)
            self.rfile.read(1)
            server.hung_up.set()
        elif self.command == "PUT":
            server.files[path] = self.body
            self.answer(201)
        elif how in ("flaky", "stalls"):
            self.answer(200, b"whole")
        else:
            self.answer(200 if path in server.files else 404, server.files.get(path, b""))

    def do_PUT(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def answer(self, status, body=b"", length=0, **headers):
        self.send_response(status)
        if length is not None:
            self.send_header("Content-Length", str(length or len(body)))
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
