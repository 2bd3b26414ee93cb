"""Pages for a browser: their shared look, and the local server of those that answer back."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>gela-nav {name}</title>
<style>{style}</style>
</head>
<body>
{body}
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def whole_page(folder: Traversable, name: str, data: str = "null", parts: Sequence[str] = ()) -> str:
    """Returns NAME.html with one script: PART.js for each of the `parts`, then NAME.js. It can run no other script, and
    load nothing from elsewhere.

    `data` is JSON that holds no "<". Users' text gets into the page only as text, through `el` in shared.js.
    """
    body = (folder / f"{name}.html").read_text("utf-8")
    own = "\n".join((folder / f"{part}.js").read_text("utf-8") for part in (*parts, name))
    style, shared = ((files(__name__) / f"shared.{suffix}").read_text("utf-8") for suffix in ("css", "js"))
    script = f"{shared}\n{own}"
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
    policy += "connect-src 'self'"
    return _PAGE.format(policy=policy, name=name, style=style, body=body, data=data, script=script)
