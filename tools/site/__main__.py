"""Build the web edition from the committed notebooks and docs, without running any lesson."""

import argparse
import re
from importlib.util import find_spec
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.site", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="a new folder, or an earlier build")
    parser.add_argument("--repo", metavar="OWNER/NAME", help="on GitHub, for Open in Colab links")
    parser.add_argument("--branch", default="main", help="for those links (default: %(default)s)")
    options = parser.parse_args()
    if options.repo and not re.fullmatch(r"[\w.-]+/[\w.-]+", options.repo):
        parser.error(f"--repo takes OWNER/NAME, not {options.repo!r}")
    if not all(map(find_spec, ("sphinx", "myst_parser", "furo", "latex2mathml", "ziamath"))):
        parser.error(
            'it needs the extra called site. In the course\'s folder: pip install ".[site]"'
        )
    from tools.site.building import build, may_replace
    from tools.site.lessons import Repository

    if not may_replace(options.out):
        parser.error(
            f"{options.out} holds something other than an earlier build. Name a new folder"
        )
    build(options.out, Repository(options.repo, options.branch) if options.repo else None)
    print(f"Built. To read it: python -m http.server --bind 127.0.0.1 --directory {options.out}")


main()
