"""Print pip constraints that hold every dependency of a user's install at its floor."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["heic"] + extras["parquet"] + extras["s3"]:
    name, floor = requirement.split(">=")
    print(re.sub(r"\[.*\]", "", name), "==", floor)
