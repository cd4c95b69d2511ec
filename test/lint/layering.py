"""Checks the layering that docs/architecture.md describes. Usage: layering.py BUILD-FOLDER

Who calls whom is read from the object files, so nothing is guessed from the source text.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Iterator

REPOSITORY = Path(__file__).resolve().parents[2]
MAX_SOURCES_IN_A_FOLDER = 20

# The only folder that may include each library's header.
LIBRARY_USERS = {
    "zookeeper.h": "agent/zk/client",
    "microhttpd.h": "api/http/server",
    "uv.h": "agent/base",
    "llhttp.h": "api/proxy",
    "nghttp2.h": "api/proxy",
}
# Folders that may use less than their module does.
NARROWER = {"api/http/server": {"agent/base", "api/http"}}

Graph = dict[str, set[str]]


def module_of(source: str) -> str:
    return "/".join(source.split("/")[:2])


def usable_modules() -> Graph:
    """For each module, itself and all that CMakeLists.txt puts below it."""
    text = (REPOSITORY / "CMakeLists.txt").read_text()
    usable: Graph = {}
    for folder, uses in re.findall(r"zkside_module\((\S+) USES ([^)]*)\)", text):
        below = [usable[lower] for lower in usable if lower.split("/")[1] in uses.split()]
        usable[folder] = {folder}.union(*below)
    return usable


def read_calls(build: Path) -> Graph:
    """For each source file, the others whose functions or variables it uses."""
    sources = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = entry["file"].removeprefix(f"{REPOSITORY}/")
        if source.startswith(("agent/", "api/")):
            sources[entry["command"].split(" -o ")[1].split()[0]] = source
    listing = subprocess.check_output(["nm", "-APg", *sources], cwd=build, text=True)
    symbols = [
        (sources[path], name, kind)
        for path, name, kind in re.findall(r"^(\S+): (\S+) (\w)", listing, re.M)
    ]
    definers = {name: source for source, name, kind in symbols if kind != "U"}
    calls: Graph = {source: set() for source in sources.values()}
    for source, name, kind in symbols:
        if kind == "U" and name in definers:
            calls[source].add(definers[name])
    return calls


def circles(calls: Graph) -> Iterator[str]:
    remaining = {source: set(called) for source, called in calls.items()}
    while True:
        try:
            TopologicalSorter(remaining).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
            yield "these files call each other in a circle: " + " -> ".join(circle)
            remaining[circle[0]].remove(circle[1])


def upward_calls(calls: Graph, usable: Graph) -> Iterator[str]:
    for source, called in sorted(calls.items()):
        allowed = NARROWER.get(str(Path(source).parent), usable.get(module_of(source)))
        for other in sorted(called):
            if allowed and module_of(other) not in allowed:
                yield f"{source} calls {other}, which is not below it"


def foreign_includes(source: str, text: str) -> Iterator[str]:
    for header in re.findall(r'^#include [<"](.*)[>"]', text, re.M):
        user = LIBRARY_USERS.get(Path(header).name)
        if user and not source.startswith(user + "/"):
            yield f"{source} includes {header}, which only {user} may"
        if header.startswith(("agent/", "api/")) and module_of(header) != module_of(source):
            yield f"{source} includes {header}, which is private to another module"
        if header == "zkside/agent.h" and str(Path(source).parent) in NARROWER:
            yield f"{source} includes {header}, but must know nothing of the agent"


def other_clocks(texts: dict[str, str]) -> Iterator[str]:
    """GLib's clock stops while the host is suspended, so its times do not mix with the loop's."""
    for source, text in texts.items():
        if "g_get_monotonic_time" in text and module_of(source) != "agent/base":
            yield f"{source} reads GLib's clock; use loop_now() or loop_now_us()"


def crowded_folders(sources: list[str]) -> Iterator[str]:
    counts = Counter(Path(source).parent for source in sources if source.endswith(".c"))
    for folder, count in counts.items():
        if count > MAX_SOURCES_IN_A_FOLDER:
            yield f"{folder} holds {count} sources; group them by job"


def ambiguous_types(texts: dict[str, str]) -> Iterator[str]:
    definers: dict[str, list[str]] = {}
    for source, text in texts.items():
        for tag, alias in re.findall(r"^(?:struct ([A-Z]\w*) \{|\} ([A-Z]\w*);)", text, re.M):
            definers.setdefault(tag or alias, []).append(source)
    for name, sources in definers.items():
        if len(set(sources)) > 1:
            yield f"{name} names a type in each of {', '.join(sources)}"


def main() -> int:
    texts = {
        str(path.relative_to(REPOSITORY)): path.read_text()
        for top in ("agent", "api", "include")
        for path in sorted((REPOSITORY / top).rglob("*.[ch]"))
    }
    calls = read_calls(Path(sys.argv[1]))
    faults = [
        *circles(calls),
        *upward_calls(calls, usable_modules()),
        *(fault for source, text in texts.items() for fault in foreign_includes(source, text)),
        *other_clocks(texts),
        *crowded_folders(list(texts)),
        *ambiguous_types(texts),
    ]
    print("\n".join(faults) or f"{len(calls)} files keep to the layering")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
