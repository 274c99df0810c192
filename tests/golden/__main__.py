"""Rewrite the golden results of some methods."""

import argparse
import json

from regionmill.methods import METHODS
from tests.golden import MIN_AGREEMENT, agreement, identity, path_of, results

parser = argparse.ArgumentParser("python -m tests.golden", description=__doc__)
parser.add_argument("methods", nargs="+", choices=METHODS)
parser.add_argument("--force", action="store_true", help="if no release has this version yet")
args = parser.parse_args()

for method in args.methods:
    path, new = path_of(method), {"identity": identity(method), "results": results(method)}
    if path.exists() and not args.force:
        old = json.loads(path.read_text())
        has_changed = agreement(old["results"], new["results"]) < MIN_AGREEMENT[method]
        if has_changed and old["identity"] == new["identity"]:
            parser.error(f"the proposals of {method} have changed: raise its version first")
    path.write_text(json.dumps(new, indent=1) + "\n")
    print(f"Wrote {path}")
