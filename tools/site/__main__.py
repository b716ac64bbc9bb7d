"""`python -m tools.site` builds the manual into build/manual/site. With `--serve`, it then serves it on loopback."""

import argparse
import contextlib
import functools
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tools.site.build import build

ROOT = Path(__file__).resolve().parents[2]

parser = argparse.ArgumentParser(prog="python -m tools.site", description="Build the manual as a site.")
parser.add_argument(
    "--serve", nargs="?", const=8000, type=int, metavar="PORT", help="serve it, by default on port 8000"
)
port = parser.parse_args().serve

site = build(ROOT, ROOT / "build" / "manual")
if port is None:
    print(f"The site is in {site.relative_to(ROOT)}.")
else:
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"The manual is at http://127.0.0.1:{server.server_port}/ until you press Ctrl-C.", flush=True)
        server.serve_forever()
