"""One HTML file with its scripts inside, which the browser forbids to reach the network."""

import base64
import hashlib
import json
from functools import cache
from html import escape

from mql.charts.figures.style import Spec

# With `ast`, Vega interprets its expressions, so the page needs no `unsafe-eval`. The editor is on another site.
EMBED_OPTIONS = {
    "ast": True,
    "renderer": "svg",
    "actions": {"export": True, "source": False, "compiled": False, "editor": False},
}
_EMBED = f"""
for (const data of document.querySelectorAll("figure > script"))
  vegaEmbed(data.previousElementSibling, JSON.parse(data.textContent), {json.dumps(EMBED_OPTIONS)});
"""
_STYLE = """
body { margin: 2rem auto; padding: 0 1rem; max-width: 72rem; background: white; color: #1f2933; }
figure { margin: 1rem 0; overflow-x: auto; }
figure svg.marks { max-width: 100%; height: auto; }
#vg-tooltip-element table tr td.key { max-width: 20em; }
"""


@cache
def vega_script() -> str:
    """JavaScript that defines `vegaEmbed`."""
    import vl_convert

    return vl_convert.javascript_bundle()  # type: ignore[call-arg]


def figure_html(spec: Spec) -> str:
    # Without `<`, no text can end the element or start a comment in it.
    data = json.dumps(spec, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    return f'<figure><div></div><script type="application/json">{data}</script></figure>'


def page(title: str, body: str, style: str = "") -> str:
    scripts = [vega_script(), _EMBED] if "<figure>" in body else []
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in hashes) or "'none'"
    policy = f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:"
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(title)}</title>
<style>{_STYLE}{style}</style>
</head>
<body>
{body}
{"".join(f"<script>{script}</script>" for script in scripts)}
</body>
</html>
"""
