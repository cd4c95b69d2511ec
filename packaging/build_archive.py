"""Makes the archive for any Linux from the Debian package and this machine's libraries.

usage: build_archive.py PACKAGE.deb
It is written beside the package. archive/start.c and archive/confine.c say how it runs.
"""

import hashlib
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from notices import notices

SOURCES = Path(__file__).resolve().parent / "archive"
# What the libraries load as they run, which ldd cannot see, and its folder in lib/.
LOADED_LATER = {
    "libgcc_s.so.1": ".",  # By glibc, to end a thread.
    "ossl-modules/legacy.so": ".",  # By SASL's DIGEST-MD5.
    "sasl2/libdigestmd5.so": "sasl2",
    "sasl2/libgssapiv2.so": "sasl2",
}
# On Debian 12 this is compiled into the program.
LLHTTP_SOURCE = Path("/usr/share/llhttp/llhttp.c")
INTRODUCTION = """\
This archive carries the libraries below, as Debian built them, each under its own terms. They are
the files in lib/ other than zkside and libconfine.so. You may replace them with your own builds.

libexec/zkside is glibc's loader, with one change: the text "/etc/ld.so.preload" in it is blanked.
bin/zkside is linked statically with glibc; its source is in source/.
"""


def run(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def write_tar(output: Path, folder: Path, changed: int) -> None:
    """The folder's contents, with nothing that depends on who built them, or when."""
    same = ["--sort=name", "--owner=root:0", "--group=root:0", "--mode=u=rwX,go=rX"]
    names = sorted(path.name for path in folder.iterdir())
    run("tar", *same, f"--mtime=@{changed}", "--auto-compress", "-cf", output, "-C", folder, *names)


def compile_c(source: str, output: Path, *options: str) -> None:
    output.parent.mkdir(exist_ok=True)
    warnings = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow"]
    hardening = ["-D_FORTIFY_SOURCE=2", "-fstack-protector-strong", "-Wl,-z,relro,-z,now"]
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-s", "-fPIC", *warnings, *hardening]
    run("gcc", *flags, "-o", output, SOURCES / source, *options)


def add_package(deb: Path, unpacked: Path, top: Path) -> None:
    run("dpkg-deb", "--extract", deb, unpacked)
    (top / "lib").mkdir(parents=True)
    (unpacked / "usr/bin/zkside").rename(top / "lib/zkside")
    (unpacked / "usr/share").rename(top / "share")
    (top / "share/zsh/vendor-completions").rename(top / "share/zsh/site-functions")
    for debians_own in ("copyright", "changelog.gz"):
        (top / "share/doc/zkside" / debians_own).unlink()
    shutil.copytree(SOURCES, top / "source", ignore=shutil.ignore_patterns("install", "*.conf"))
    next(unpacked.glob("**/systemd/system")).rename(top / "systemd")
    (top / "systemd/zkside.service.d").mkdir()
    shutil.copy(SOURCES / "archive.conf", top / "systemd/zkside.service.d")
    shutil.copy(SOURCES / "install", top)


def add_libraries(top: Path) -> list[Path]:
    """Copy all that lib/ needs into it, and return the originals."""
    system = Path("/usr/lib", run("gcc", "-print-multiarch").strip())
    copies = {Path(to, Path(name).name): system / name for name, to in LOADED_LATER.items()}
    listing = run("env", "-i", "/usr/bin/ldd", *(top / "lib").iterdir(), *copies.values())
    assert "not found" not in listing, listing
    copies |= {Path(name): Path(path) for name, path in re.findall(r"(\S+) => (\S+)", listing)}
    for copy, original in copies.items():
        (top / "lib" / copy).parent.mkdir(exist_ok=True)
        shutil.copyfile(original, top / "lib" / copy)

    # No option stops the loader from preloading what that file names. A library there that needs
    # the host's newer glibc would keep zkside from starting.
    (loader,) = map(Path, set(re.findall(r"^\t(/\S+)", listing, re.M)))
    preload = b"/etc/ld.so.preload"
    assert loader.read_bytes().count(preload) == 1
    (top / "libexec").mkdir()
    (top / "libexec/zkside").write_bytes(loader.read_bytes().replace(preload, bytes(len(preload))))
    (top / "libexec/zkside").chmod(0o755)
    return [loader, *copies.values()]


def digest(top: Path) -> str:
    """Tells apart two builds of one version, which the install step must not take for the same."""
    files = sorted(path for path in top.rglob("*") if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]


def build(deb: Path, work: Path) -> Path:
    version = run("dpkg-deb", "--field", deb, "Version").strip()
    top = work / "archive" / f"zkside-{version}-linux-{platform.machine()}"
    add_package(deb, work / "unpacked", top)
    changed = int((top / "lib/zkside").stat().st_mtime)
    compile_c("start.c", top / "bin/zkside", "-static-pie")
    compile_c("confine.c", top / "lib/libconfine.so", "-shared", "-lcrypto", "-lcurl")
    originals = add_libraries(top)
    if not list(top.glob("lib/libllhttp*")):
        originals.append(LLHTTP_SOURCE)
    (top / "NOTICES").write_text(notices(INTRODUCTION, originals))
    (top / "VERSION").write_text(f"{version}-{digest(top)}\n")

    for earlier in deb.parent.glob("zkside-*-linux-*.tar.gz"):
        earlier.unlink()
    archive = deb.with_name(f"{top.name}.tar.gz")
    write_tar(archive, top.parent, changed)
    return archive


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(build(Path(sys.argv[1]).resolve(), Path(folder)))
