"""A MkDocs hook that runs a page's code, and shows what it prints and draws.

A page opts in with a line `<!-- picture: what it shows -->` after a block that draws.
"""

import base64
import contextlib
import html
import io
import re
import tempfile

import matplotlib
import matplotlib.pyplot as plt

_BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n<!-- picture: ([^\n]*) -->\n)?", re.DOTALL | re.M)
_LOOK = {"figure.figsize": (6.4, 3.8), "font.size": 11, "figure.constrained_layout.use": True}


def on_page_markdown(markdown, page, **_):
    if "<!-- picture:" not in markdown:
        return markdown
    matplotlib.use("agg")
    namespace = {"__name__": "__main__"}

    def run(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block[1], page.file.src_uri, "exec"), namespace)
        shown = f"```python\n{block[1]}```\n"
        if printed.getvalue():
            shown += f'\n```text title="Output"\n{printed.getvalue()}```\n'
        if block[2]:
            shown += f"\n{_image(block[2])}\n"
        plt.close("all")
        return shown

    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        plt.rc_context(_LOOK),
    ):
        return _BLOCK.sub(run, markdown)


def _image(description):
    if not plt.get_fignums():
        raise ValueError(f"The code before the picture {description!r} draws nothing.")
    plt.savefig(file := io.BytesIO(), format="png", dpi=130)
    source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return f'<p><img alt="{html.escape(description)}" src="{source}"></p>'
