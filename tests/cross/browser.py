"""browser.py FOLDER PICTURE: serves the example page, and chooses the picture in Chromium.

It prints the page's status and list as JSON, and saves page.png in the folder.
"""

import base64
import functools
import http.server
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

FLAGS = """--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-default-apps --remote-debugging-pipe"""


class Chromium:
    """Its DevTools protocol: JSON messages that end in a zero byte, on descriptors 3 and 4."""

    def __init__(self, profile):
        command = ["chromium", *FLAGS.split(), f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.unread = b""
        self.session = {}
        page = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **page, flatten=True)

    def call(self, method, **parameters):
        request = {"id": 1, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while "id" not in (reply := self.receive()):
            pass
        assert "result" in reply, reply
        return reply["result"]

    def receive(self):
        while b"\0" not in self.unread:
            more = os.read(self.process.stdout.fileno(), 1 << 16)
            assert more, "Chromium ended"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def texts(self, selector):
        script = f"[...document.querySelectorAll('{selector}')].map(each => each.textContent)"
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"][
            "value"
        ]

    def next_status(self, old):
        deadline = time.monotonic() + 300
        while (found := self.texts("[role=status]")) in ([], [old]):
            assert time.monotonic() < deadline, f"the page still says {found}"
            time.sleep(0.2)
        return found[0]

    def close(self):
        # It ends when its pipe does.
        self.process.stdin.close()
        self.process.wait(60)


def main(folder, picture):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        browser = Chromium(profile)
        try:
            browser.call("Page.navigate", url=f"http://127.0.0.1:{server.server_port}/")
            status = browser.next_status("Loading the model…")
            if not status.startswith("Error"):
                found = browser.call(
                    "Runtime.evaluate", expression="document.querySelector('input')"
                )
                browser.call(
                    "DOM.setFileInputFiles", files=[picture], objectId=found["result"]["objectId"]
                )
                status = browser.next_status(status)
            screenshot = browser.call("Page.captureScreenshot")["data"]
            Path(folder, "page.png").write_bytes(base64.b64decode(screenshot))
            print(json.dumps({"status": status, "list": browser.texts("li")}))
        finally:
            browser.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
