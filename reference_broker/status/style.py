"""The page's style sheet."""

STYLE = """
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --line: #dde1e7; --text: #1b2028; --faint: #5a6472;
  --chip: #ebeff5; --link: #1559b7; --good: #15703a; --bad: #b3261e;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #12151a; --card: #1b1f27; --line: #303743; --text: #e4e8ee; --faint: #9aa5b4;
    --chip: #2a313d; --link: #85b6ff; --good: #62d18c; --bad: #ff9288;
  }
}
* { box-sizing: border-box; }
body {
  margin: 0; background: var(--page); color: var(--text);
  font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
}
header, main { padding: 12px max(12px, 50% - 600px); }
header {
  position: sticky; top: 0; z-index: 2; display: flex; flex-wrap: wrap; gap: 2px 16px;
  align-items: baseline; background: var(--card); border-bottom: 1px solid var(--line);
}
h1 { margin: 0; font-size: 18px; overflow-wrap: anywhere; }
section { scroll-margin-top: 80px; }
h2 { margin: 24px 0 8px; font-size: 16px; }
h1 span, small, dt, th, .empty, .detail { color: var(--faint); font-weight: 400; }
small { margin-left: 4px; font-size: 13px; }
nav { display: flex; gap: 12px; margin-left: auto; }
a { color: var(--link); }
#state { margin: 0; color: var(--good); font-weight: 600; }
#state::before { content: "\\25cf  " / ""; white-space: pre; }
.gone #state, .alert { color: var(--bad); font-weight: 600; }
#down:empty { display: none; }
.gone main { opacity: .6; }

#figures {
  display: grid; grid-template-columns: repeat(4, 1fr); gap: 8px; margin: 4px 0 0;
}
#figures > div, .scroll, .empty {
  background: var(--card); border: 1px solid var(--line); border-radius: 8px;
}
#figures > div, .empty { margin: 0; padding: 10px 12px; }
dd { margin: 0; }
.value { font-size: 22px; font-weight: 600; }
.detail { font-size: 13px; }

.scroll { max-height: 70vh; overflow: auto; isolation: isolate; scroll-padding-left: 150px; }
table { width: 100%; border-collapse: separate; border-spacing: 0; }
th, td { padding: 6px 8px; text-align: left; vertical-align: baseline; white-space: nowrap; }
th { position: sticky; top: 0; z-index: 1; background: var(--card); font-size: 13px; }
th, tr:not(:last-child) td { border-bottom: 1px solid var(--line); }
th { vertical-align: bottom; white-space: normal; }
th button {
  padding: 2px 0; border: 0; background: none; color: inherit; font: inherit; text-align: inherit;
  cursor: pointer;
}
th button:hover, th[aria-sort] { color: var(--link); }
th[aria-sort=ascending] button::after { content: "\\a0\\2191" / ""; }
th[aria-sort=descending] button::after { content: "\\a0\\2193" / ""; }
tr > :first-child {
  position: sticky; left: 0; background: var(--card); box-shadow: 1px 0 var(--line);
}
th:first-child { z-index: 2; }
.why { min-width: 150px; margin: 0; white-space: normal; }
.why bdi { font: inherit; }
.number { width: 1%; text-align: right; }
#topics .name, #filters .name { width: 25%; }
.name, .names { min-width: 160px; white-space: normal; }
td.name, td.names { overflow: hidden; }
bdi {
  font: 13px/1.45 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere;
  direction: ltr;
}
td > bdi:only-child:not(.name *, .names *) { white-space: pre; }
.names bdi {
  display: inline-block; margin: 1px 4px 1px 0; padding: 0 5px; baseline-source: first;
  background: var(--chip); border-radius: 4px;
}
@media (max-width: 700px) {
  #figures { grid-template-columns: repeat(2, 1fr); }
  h1 { width: 100%; font-size: 16px; }
  .value { font-size: 18px; }
  .name { min-width: 140px; }
  #clients .names, #topics .names { min-width: 200px; }
}
"""
