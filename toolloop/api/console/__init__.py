"""The web console: its files, served as one page that can load nothing else."""

import base64
import hashlib
from pathlib import Path

# Joined in this order into one module, so they share their top-level names. The last one starts the page.
_SCRIPTS = ("dom.js", "api.js", "timeline.js", "turn.js", "page.js")


def page() -> tuple[str, dict[str, str]]:
    """The page and its response headers."""
    html, style, script = _read("console.html"), _read("console.css"), "\n".join(map(_read, _SCRIPTS))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return html.replace("<style></style>", f"<style>{style}</style>").replace(
        "<script></script>", f'<script type="module">{script}</script>'
    ), {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": policy,
        # App Service authentication refuses a signed-in browser's POST that does not say where it comes from.
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
