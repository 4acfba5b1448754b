"""Prepares every page's tables and pictures for a phone. The style sheet does the rest."""

from html import unescape
from xml.etree.ElementTree import Element, SubElement

from markdown import Extension, Markdown
from markdown.treeprocessors import Treeprocessor

# In characters: a phone's line, the least width in which sentences read well, a cell's margins.
_LINE, _PROSE, _PADDING = 46, 22, 3
_AFTER_INLINE, _BEFORE_PATHS = 15, 14  # Python-Markdown's priorities


class NarrowScreens(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.treeprocessors.register(_StackTables(md), "stack-tables", _AFTER_INLINE)
        md.treeprocessors.register(_LinkPictures(md), "link-pictures", _BEFORE_PATHS)


class _StackTables(Treeprocessor):
    """Marks each table whose columns do not fit side by side, and labels its cells."""

    def run(self, root: Element) -> None:
        for table in root.iter("table"):
            columns = list(zip(*table.iter("tr"), strict=True))
            if sum(_least_width(column) + _PADDING for column in columns) > _LINE:
                table.set("data-stacked", "")
                for head, *cells in columns:
                    for cell in cells:
                        cell.set("data-label", _text(head))


class _LinkPictures(Treeprocessor):
    """A tap opens a picture at its own size."""

    def run(self, root: Element) -> None:
        for picture in root.findall(".//p/img"):
            attributes = picture.attrib
            picture.tag, picture.attrib = "a", {"href": attributes["src"]}
            SubElement(picture, "img", attributes)


def _text(cell: Element) -> str:
    return unescape("".join(cell.itertext()))


def _least_width(column: tuple[Element, ...]) -> int:
    texts = [*map(_text, column)]
    longest_word = max((len(word) for text in texts for word in text.split()), default=0)
    return max(longest_word, min(max(map(len, texts)), _PROSE))
