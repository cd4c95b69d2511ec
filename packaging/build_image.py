"""Makes the container image from the archive, with buildah. Nothing is pulled.

usage: build_image.py ARCHIVE.tar.gz
It is written beside the archive.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from build_archive import run, write_tar
from notices import notices

CONTAINERFILE = Path(__file__).resolve().with_name("Containerfile")
TINI = Path("/usr/bin/tini-static")
# Not this machine's bundle, to which its owner may have added authorities.
AUTHORITIES = sorted(Path("/usr/share/ca-certificates/mozilla").glob("*.crt"))
TEXT_FILES = {
    "etc/passwd": "root:x:0:0::/:\nzkside:x:7181:7181::/var/lib/zkside:\n",
    "etc/group": "root:x:0:\nzkside:x:7181:\n",
    "etc/ssl/certs/ca-certificates.crt": "".join(path.read_text() for path in AUTHORITIES),
}


def fill_root(archive: Path, root: Path) -> None:
    for folder in ("etc/ssl/certs", "opt/zkside", "run", "usr/bin", "var/lib"):
        (root / folder).mkdir(parents=True)
    for_hosts = [f"--exclude=*/{name}" for name in ("install", "share", "systemd")]
    run("tar", "-xf", archive, "--strip-components=1", *for_hosts, "-C", root / "opt/zkside")
    (root / "usr/bin/zkside").symlink_to("/opt/zkside/bin/zkside")
    shutil.copy(TINI, root / "usr/bin/tini")
    for name, text in TEXT_FILES.items():
        (root / name).write_text(text)
    introduction = "This image has these packages' files, and those in /opt/zkside/NOTICES.\n"
    (root / "NOTICES").write_text(notices(introduction, [TINI, AUTHORITIES[0]]))


def blob_name(descriptor: dict[str, Any]) -> str:
    return f"blobs/{descriptor['digest'].replace(':', '/')}"


def take_blob(layout: Path, descriptor: dict[str, Any]) -> Any:
    """Read and delete the JSON that a descriptor names."""
    path = layout / blob_name(descriptor)
    content = json.loads(path.read_text())
    path.unlink()
    return content


def put_blob(layout: Path, descriptor: dict[str, Any], content: Any) -> None:
    """Write JSON, and make the descriptor name it."""
    data = json.dumps(content).encode()
    descriptor.update(digest=f"sha256:{hashlib.sha256(data).hexdigest()}", size=len(data))
    (layout / blob_name(descriptor)).write_bytes(data)


def add_dockers_parts(layout: Path, name: str, health_check: object) -> None:
    """OCI's format only reserves the field for a health check, so buildah leaves it out. And Docker
    loads an archive by a manifest.json, unless it keeps its images in containerd."""
    index = json.loads((layout / "index.json").read_text())
    (descriptor,) = index["manifests"]
    manifest = take_blob(layout, descriptor)
    config = take_blob(layout, manifest["config"])
    config["config"]["Healthcheck"] = health_check
    put_blob(layout, manifest["config"], config)
    put_blob(layout, descriptor, manifest)
    descriptor["annotations"]["io.containerd.image.name"] = name
    (layout / "index.json").write_text(json.dumps(index))

    layers = [blob_name(layer) for layer in manifest["layers"]]
    entry = {"Config": blob_name(manifest["config"]), "RepoTags": [name], "Layers": layers}
    (layout / "manifest.json").write_text(json.dumps([entry]))


def build(archive: Path, work: Path) -> Path:
    version = archive.name.split("-")[1]
    name = f"localhost/zkside:{version}"
    context, layout = work / "context", work / "layout"
    fill_root(archive, context / "root")
    (context / "empty").mkdir()
    changed = int((context / "root/opt/zkside/VERSION").stat().st_mtime)

    # A store of its own, of the one kind that works everywhere, leaves the user's images alone.
    buildah = ["buildah", "--storage-driver=vfs", f"--root={work}/store", f"--runroot={work}/run"]
    options = ["--format=docker", "--pull=false", "--isolation=chroot", f"--timestamp={changed}"]
    run(*buildah, "build", "--quiet", *options, "--tag", name, "--file", CONTAINERFILE, context)
    try:
        built = json.loads(run(*buildah, "inspect", "--type=image", name))
        run(*buildah, "push", "--quiet", name, f"oci:{layout}:{name}")
    finally:
        run(*buildah, "rmi", name)  # Without root, only buildah can delete the files of user 7181.
    add_dockers_parts(layout, name, built["Docker"]["config"]["Healthcheck"])

    for earlier in archive.parent.glob("zkside-*-oci.tar"):
        earlier.unlink()
    image = archive.with_name(f"zkside-{version}-oci.tar")
    write_tar(image, layout, changed)
    return image


if __name__ == "__main__":
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        print(build(Path(sys.argv[1]).resolve(), Path(folder)))
