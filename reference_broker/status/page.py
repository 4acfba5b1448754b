"""The live page. It holds no data: its script fills it from `status.json`, as text only."""

import base64
import hashlib

from .script import SCRIPT
from .style import STYLE


def _source(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


def _section(name: str, title: str, empty: str) -> str:
    return f"""<section id="{name}">
<h2>{title} <small></small></h2>
<div class="scroll" tabindex="0" role="region" aria-label="{title}" hidden>
<table><thead><tr></tr></thead><tbody></tbody></table>
</div>
<p class="empty" hidden>{empty}</p>
</section>"""


POLICY = (
    f"default-src 'none'; script-src {_source(SCRIPT)}; style-src {_source(STYLE)}; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)

HTML = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>TBus broker</title>
<link rel="icon" href="data:,">
<style>{STYLE}</style>
</head>
<body>
<header>
<h1>TBus broker <span id="broker"></span></h1>
<p id="state" role="status">Loading</p>
<a id="down" class="alert" href="#neighbors"></a>
<nav><a href="status.json">JSON</a> <a href="metrics">Metrics</a> <a href="health">Health</a></nav>
</header>
<main>
<noscript><p>This page needs JavaScript. The JSON link has the same figures.</p></noscript>
<dl id="figures"></dl>
<p id="window" class="detail"></p>
{_section("clients", "Clients", "No client is connected.")}
{_section("topics", "Topics", "Nothing has been published.")}
{_section("filters", "Subscriptions", "Nobody is subscribed.")}
{_section("store", "Store", "The store is empty.")}
{_section("neighbors", "Neighbors", "This broker has no neighbors.")}
</main>
<script>{SCRIPT}</script>
</body>
</html>
"""
