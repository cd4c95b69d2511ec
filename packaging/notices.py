"""The notices for files that are taken from this machine's Debian packages."""

import re
import subprocess
from pathlib import Path
from typing import Iterable


def package_of(file: Path) -> str:
    """The package that installed a file. dpkg may know /usr/lib as /lib."""
    path = str(file.resolve())
    command = ["dpkg-query", "--search", path, path.removeprefix("/usr")]
    found = subprocess.run(command, capture_output=True, text=True).stdout
    owner = re.search(r"^(\S+): /", found, re.M)
    if not owner:
        raise SystemExit(f"{file} is from no Debian package, so its terms are unknown")
    return owner[1]


def notices(introduction: str, files: Iterable[Path]) -> str:
    """A table of the files' packages, their copyright files, and the licences that those cite."""
    fields = "${Package} ${Version} ${source:Package}=${source:Version}\n"
    command = ["dpkg-query", "--show", "--showformat", fields, *set(map(package_of, files))]
    rows = sorted(line.split() for line in subprocess.check_output(command, text=True).splitlines())
    table = [f"{name:30} {version:32} {source}" for name, version, source in rows]

    texts = {name: Path("/usr/share/doc", name, "copyright").read_text() for name, _, _ in rows}
    cited = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", "".join(texts.values()))
    texts |= {path: Path(path).read_text() for path in sorted(cited) if Path(path).exists()}
    sections = [f"{'=' * 80}\n{title}\n{'=' * 80}\n{text}" for title, text in texts.items()]
    sources = (
        "Each row has a Debian package, its version, and its source package. For the source code,\n"
        'run "apt-get source SOURCE=VERSION" on Debian, or look in Debian\'s snapshot archive.\n'
    )
    return "\n".join([introduction, sources, *table, "", *sections])
