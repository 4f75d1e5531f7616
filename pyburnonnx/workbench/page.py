"""One self-contained page with a picture of a model beside its Rust."""

import re

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import RustLexer

from pyburnonnx.workbench.costs import abbreviated
from pyburnonnx.workbench.inspection import Inspection, Part
from rust_templates import render


def page(result: Inspection) -> str:
    """The HTML. Each layer in the picture links to its line of Rust."""
    formatter = HtmlFormatter(linespans="line", nobackground=True, style="friendly")
    lines = result.rust.splitlines()
    starts = {
        found[1]: k
        for k, line in enumerate(lines)
        if (found := re.match(r"impl(?:<.*?>)? (\w+)", line)) and "dead_code" not in lines[k - 1]
    }

    def line_of(module: Part, part: Part) -> int:
        """Where a module's `forward` first uses a field."""
        start, use = starts[module.type], re.compile(rf"(self|^\s*)\.{part.name}\b")
        return next((k for k in range(start, len(lines)) if use.search(lines[k])), start) + 1

    code = highlight(result.rust, RustLexer(), formatter)
    return render(
        "page.html.j2",
        result=result,
        code=code,
        styles=formatter.get_style_defs(".highlight"),
        line_of=line_of,
        abbreviated=abbreviated,
    )
