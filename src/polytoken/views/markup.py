"""Pictures as SVG, and pages as HTML. All text passes through `escaped`."""

import base64
import html
import io
from collections.abc import Iterable, Sequence

from polytoken.views.lettering import one_line, printable
from polytoken.views.shapes import FAINT, INK, RULE, Bitmap, Moved, Outline, Shape

_FALLBACKS = "'Noto Sans CJK SC','PingFang SC','Microsoft YaHei','Apple Color Emoji','Noto Color Emoji'"
_SANS = f"system-ui,'Segoe UI','Liberation Sans',{_FALLBACKS},sans-serif"
_MONO = f"Menlo,'DejaVu Sans Mono',Consolas,{_FALLBACKS},monospace"
_STYLE = f"""
body{{font:15px/1.5 {_SANS};color:{INK};background:#fff;max-width:940px;margin:2em auto;padding:0 1em}}
h1{{font-size:24px;margin:0;overflow-wrap:anywhere}} h3{{font-size:15px;margin:1.2em 0 .4em}}
h2{{font-size:18px;margin:1.8em 0 .5em;border-bottom:1px solid {RULE}}}
p,small{{color:{FAINT};margin:.4em 0}} small{{display:block}} table{{border-collapse:collapse}}
th,td{{text-align:left;padding:.35em 1.6em .35em 0;border-bottom:1px solid {RULE};font-variant-numeric:tabular-nums}}
th{{font-size:13px;color:{FAINT}}} td{{white-space:pre-wrap;unicode-bidi:plaintext}}
td div{{overflow-wrap:anywhere;unicode-bidi:plaintext}}
svg{{vertical-align:top}} td svg{{float:left;margin-right:1em}}"""


class Markup(str):
    """HTML that was made here. Any other string is text."""


def escaped(text: object) -> str:
    return text if isinstance(text, Markup) else html.escape(printable(str(text)))


def tag(name: str, *content: object) -> Markup:
    return Markup(f"<{name}>{''.join(map(escaped, content))}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", *[tag("tr", *(tag("th", name) for name in header))] * bool(header), *body)


def page(title: str, parts: Iterable[object], first_line: str = "<!doctype html>") -> bytes:
    """Return a whole page, which may load nothing and run nothing."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    head = f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">'
    head += f'<meta name="viewport" content="width=device-width">{tag("title", title)}<style>{_STYLE}</style>'
    body = "\n".join(map(escaped, parts))
    return f'{first_line}\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'.encode()


def svg(width: float, height: float, shapes: Iterable[Shape]) -> Markup:
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    look = f'style="max-width:100%;height:auto" font-family="{_SANS}" stroke-linecap="round" stroke-linejoin="round"'
    content = '<rect width="100%" height="100%" fill="#fff"/>' + "".join(map(_element, shapes))
    return Markup(f'<svg xmlns="http://www.w3.org/2000/svg" {size} {look}>{content}</svg>')


def _element(shape: Shape) -> str:
    if isinstance(shape, Moved):
        move = f"translate({shape.x:.1f} {shape.y:.1f})"
        return f'<g transform="{move}">{"".join(map(_element, shape.shapes))}</g>'
    if isinstance(shape, Outline):
        look = f'fill="{shape.fill or "none"}"' + f' opacity="{shape.opacity:.2g}"' * bool(shape.opacity < 1)
        look += f' stroke="{shape.stroke}" stroke-width="{shape.width:.3g}"' * bool(shape.stroke)
        if not shape.tip:
            return f'<path d="{shape.path}" {look}/>'
        return f'<path d="{shape.path}" {look} pointer-events="all">{tag("title", shape.tip)}</path>'
    place = f'x="{shape.x:.1f}" y="{shape.y:.1f}"'
    if isinstance(shape, Bitmap):
        from PIL import Image

        Image.fromarray(shape.pixels).save(content := io.BytesIO(), "png")
        place += f' width="{shape.width:.1f}" height="{shape.height:.1f}" preserveAspectRatio="none"'
        place += ' style="image-rendering:pixelated"' * bool(shape.width > 2 * shape.pixels.shape[1])
        return f'<image {place} href="data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"/>'
    look = f'font-size="{shape.size:g}" fill="{shape.colour}" pointer-events="none"'
    look += f' text-anchor="{shape.anchor}"' * (shape.anchor != "start")
    look += f' font-family="{_MONO}" style="white-space:pre" xml:space="preserve"' * shape.mono
    return f"<text {place} {look}>{escaped(one_line(shape.text))}</text>"
