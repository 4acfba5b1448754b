"""The README's picture: what tbus-conform prints on a terminal about a faulty broker.

python -m bench.picture     # needs Pillow and the DejaVu Sans Mono font
"""

import contextlib
import os
import pty
import subprocess
import tempfile
import termios
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.color import blend_rgb
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.conformance.running import BIN, ROOT, command_for

PICTURE = ROOT / "site" / "docs" / "assets" / "conformance.png"
FAULT = "wildcard-one-level"
COMMAND = (
    "tbus-conform --spawn './my-broker --port {port}' --only CONN-1 --only CONN-7 --only SUB-1 \\\n"
    "    --only SUB-3/messages.any-depth --only SUB-4 --only SUB-5"
)
COLUMNS = 100
FONT_SIZE, LINE_HEIGHT, MARGIN = 20, 26, 24
THEME = TerminalTheme(
    background=(22, 27, 34),
    foreground=(220, 226, 232),
    normal=[
        (72, 79, 88),
        (255, 123, 114),
        (86, 211, 100),
        (227, 179, 65),
        (121, 192, 255),
        (210, 168, 255),
        (86, 212, 221),
        (220, 226, 232),
    ],
)


def printed_on_a_terminal(folder):
    wrapper = folder / "my-broker"
    wrapper.write_text(
        f'#!/bin/sh\nexec {command_for(FAULT).removesuffix(" --port {port}")} "$@"\n'
    )
    wrapper.chmod(0o755)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (50, COLUMNS))
    environment = {"PATH": f"{BIN}{os.pathsep}{os.defpath}", "TERM": "xterm", "LANG": "C.UTF-8"}
    # Off the terminal, stderr gets no progress bar, which would only erase itself.
    streams = {"stdin": terminal, "stdout": terminal, "stderr": subprocess.PIPE}
    with subprocess.Popen(COMMAND, shell=True, cwd=folder, env=environment, **streams) as run:
        os.close(terminal)
        printed = b""
        with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # EIO ends it
            while piece := file.read(4096):
                printed += piece
        complaints = run.stderr.read().decode()
    if run.returncode != 1 or complaints:
        raise SystemExit(f"expected a failing run, got exit {run.returncode}: {complaints}")
    return printed.decode().replace("\r\n", "\n")


def colour_of(style):
    colour = style.color.get_truecolor(THEME) if style.color else THEME.foreground_color
    return blend_rgb(colour, THEME.background_color, 0.35) if style.dim else colour


def draw(text):
    console = Console(width=COLUMNS)
    regular = ImageFont.truetype("DejaVuSansMono.ttf", FONT_SIZE)
    bold = ImageFont.truetype("DejaVuSansMono-Bold.ttf", FONT_SIZE)
    cell = round(regular.getlength("m"))
    # A terminal folds what is too long.
    lines = text.split("\n")
    rows = [row for line in lines for row in line.divide(range(COLUMNS, len(line), COLUMNS))]
    size = COLUMNS * cell + 2 * MARGIN, len(rows) * LINE_HEIGHT + 2 * MARGIN
    image = Image.new("RGB", size, THEME.background_color)
    pen = ImageDraw.Draw(image)
    for number, row in enumerate(rows):
        for column, character in enumerate(row.plain):
            style = row.get_style_at_offset(console, column)
            place = MARGIN + column * cell, MARGIN + number * LINE_HEIGHT
            pen.text(place, character, colour_of(style), bold if style.bold else regular)
    return image


def main():
    with tempfile.TemporaryDirectory() as folder:
        printed = Text.from_ansi(printed_on_a_terminal(Path(folder)))
    text = Text.assemble(("$ ", Style(dim=True)), COMMAND, "\n", printed)
    draw(text).quantize(128, Image.Quantize.MAXCOVERAGE).save(PICTURE, optimize=True)
    print(text.plain)
    print(f"{PICTURE.relative_to(ROOT)}: {PICTURE.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
