"""./dev on a system without apt. test/package/test_fresh_clone.py runs it on Debian."""

import shutil
import subprocess

from harness.cache import REPOSITORY


def test_without_apt_it_names_every_package_and_how_to_go_on(tmp_path):
    for name in ("bash", "cat", "dirname", "fold", "nproc", "sed", "sort"):
        (tmp_path / name).symlink_to(shutil.which(name))

    def dev(**variables):
        env = {"PATH": str(tmp_path), **variables}
        command = [REPOSITORY / "dev", "run"]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    stopped = dev()
    assert (stopped.returncode, stopped.stdout) == (1, "")
    for part in ("has no apt", "libzookeeper-mt-dev", "default-jre", " or node-llhttp"):
        assert part in stopped.stderr
    assert stopped.stderr.endswith("Then run: ZKSIDE_DEV_INSTALL=no ./dev run\n")
    assert "Building zkside" in dev(ZKSIDE_DEV_INSTALL="no").stdout
