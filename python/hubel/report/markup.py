"""HTML in which anything that is not marked otherwise is text."""

import base64
import html
import io
from collections.abc import Iterable, Sequence

from PIL import Image

from hubel.text import printable


class Markup(str):
    __slots__ = ()


def _escaped(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(printable(str(value)))


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """In an attribute's name, an underscore stands for a hyphen, and a last one is dropped."""
    settings = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{settings}>{''.join(map(_escaped, children))}{'' if name == 'img' else f'</{name}>'}")


def table(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    """Each row's first cell names it."""
    head = [tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))] if headings else []
    lines = (tag("tr", tag("th", name), *(tag("td", cell) for cell in cells)) for name, *cells in rows)
    return tag("div", tag("table", *head, tag("tbody", *lines)), class_="scrolls")


def picture(image: Image.Image, words: str, longest_side: int, exact: bool = False) -> Markup:
    """`exact` keeps flat colours as they are."""
    image.thumbnail((longest_side, longest_side), Image.Resampling.NEAREST if exact else Image.Resampling.BICUBIC)
    kind = "png" if exact or max(image.size) <= 64 else "jpeg"
    image.save(contents := io.BytesIO(), kind)
    return tag(
        "img", src=Markup(f"data:image/{kind};base64,{base64.b64encode(contents.getvalue()).decode()}"), alt=words
    )
