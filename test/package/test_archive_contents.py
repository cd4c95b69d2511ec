"""The archive as files, and its program where it was unpacked. Nothing here needs root."""

import re
import subprocess
import tarfile

import pytest

from machine import run


@pytest.fixture(scope="module")
def top(archive, tmp_path_factory):
    """The archive's folder, on a path with the characters that a loader treats specially."""
    place = tmp_path_factory.mktemp("archive") / "my tools: $LIB; é"
    place.mkdir()
    run("tar", "-C", place, "-xf", archive)
    (folder,) = place.iterdir()
    return folder


def test_it_is_one_small_folder_of_roots_files(archive):
    assert archive.stat().st_size < 20_000_000
    with tarfile.open(archive) as tar:
        members = tar.getmembers()
    assert {each.name.split("/")[0] for each in members} == {archive.name.removesuffix(".tar.gz")}
    assert {(each.uid, each.gid, each.mode) for each in members} == {(0, 0, 0o644), (0, 0, 0o755)}


def test_it_has_the_packages_program_units_and_manual(top, files):
    assert (top / "lib/zkside").read_bytes() == (files / "usr/bin/zkside").read_bytes()
    for name in ("zkside.service", "zkside.socket", "zkside-dns.socket"):
        (packaged,) = files.glob(f"**/systemd/system/{name}")
        assert (top / "systemd" / name).read_text() == packaged.read_text()
    for name in ("doc/zkside/docs/install.md", "man/man1/zkside.1.gz", "man/man5/zkside.yaml.5.gz"):
        assert (top / "share" / name).exists()


def test_it_has_every_library_that_one_of_its_files_needs(top):
    binaries = [top / "lib/zkside", *top.glob("lib/**/*.so*")]
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", *binaries))
    (loader,) = re.findall(r"\(SONAME\).*\[(.*)\]", run("readelf", "-d", top / "libexec/zkside"))
    assert {name for name in needed if not (top / "lib" / name).exists()} == {loader}
    assert "INTERP" not in run("readelf", "--segments", top / "bin/zkside")


def test_the_notices_have_each_librarys_exact_version_and_terms(top):
    notices = (top / "NOTICES").read_text()
    names = {path.name for path in top.glob("lib/**/*.so*")} - {"libconfine.so"}
    owners = run("dpkg-query", "--search", *(f"/*lib/*-linux-*/{name}" for name in names))
    packages = set(re.findall(r"^([^:\s]+)\S* /", owners, re.M))
    assert len(packages) > 30
    for package in packages:
        version = run("dpkg-query", "--show", "--showformat=${Version}", package)
        assert re.search(rf"^{re.escape(package)} +{re.escape(version)} +\S+=\S+$", notices, re.M)
        assert open(f"/usr/share/doc/{package}/copyright").read() in notices
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in notices and "llhttp" in notices


def test_it_runs_through_a_link_and_with_no_variables(top, tmp_path):
    (tmp_path / "link").symlink_to(top / "bin/zkside")
    settings = tmp_path / "my settings.yaml"
    settings.write_text("zookeeper: {connect: 127.0.0.1}")
    for command, folder in (("./link", tmp_path), ("../bin/zkside", top / "lib")):
        output = subprocess.check_output([command, "validate", settings], cwd=folder, env={})
        assert output.decode() == f"{settings}: valid, with 0 services\n"


def test_a_copy_of_the_command_alone_says_what_it_lacks(top, tmp_path):
    run("cp", top / "bin/zkside", tmp_path)
    result = subprocess.run([tmp_path / "zkside", "--version"], capture_output=True, text=True)
    assert result.returncode == 126 and "needs the rest of its archive" in result.stderr
