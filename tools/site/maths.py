"""A Sphinx extension that writes formulas as MathML, so that a page needs no script for them."""

import re
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging


def _write(translator: Any, node: nodes.Element) -> None:
    block = isinstance(node, nodes.math_block)
    markup = convert(node.astext(), display="block" if block else "inline")
    if unknown := re.findall(r">(\\[a-zA-Z]+)", markup):
        logging.getLogger(__name__).warning("Cannot render %s", unknown[0], location=node)
    spaced = r'<mo lspace="0.17em" rspace="0.17em">\1</mo>'  # as TeX sets them
    translator.body.append(re.sub("<mi>(log|ln|exp|tanh|sin|cos)</mi>", spaced, markup))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_write, None), (_write, None))
