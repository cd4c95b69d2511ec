"""The README's first commands and the tutorial, in a clone of HEAD on a clean Debian 13."""

import re
import shutil

import pytest

from harness import free_port
from harness.cache import REPOSITORY
from machine import Machine, run

pytestmark = [pytest.mark.large, pytest.mark.fresh, pytest.mark.timeout(2400)]

CLONE = "/srv/zkside"
LOCAL_AUTHORITIES = "/usr/local/share/ca-certificates"
PORTS = ("DEMO_API_PORT", "DEMO_PROXY_PORT", "DEMO_FIRST_PORT", "DEMO_SECOND_PORT")


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """It is booted because a chroot has no user namespaces, and it keeps the network for apt."""
    machine = Machine(tmp_path_factory.mktemp("machine") / "fresh", "trixie")
    try:
        run("git", "clone", "--depth=1", REPOSITORY.as_uri(), machine.path(CLONE))
        machine.write("/etc/hostname", "fresh\n")  # Java must be able to resolve it.
        machine.write("/etc/hosts", "127.0.0.1 localhost fresh\n")
        # Maven downloads over the host's network, so it must trust what the host trusts.
        shutil.copytree(LOCAL_AUTHORITIES, machine.path(LOCAL_AUTHORITIES), dirs_exist_ok=True)
        machine.sh("""
            apt-get install -y --no-install-recommends sudo
            systemctl mask systemd-sysctl  # The network's settings are those of the host.
            useradd --create-home developer
            echo 'developer ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/developer""")
        with machine.booted():
            # Tests change these in network namespaces of their own, as a real host lets them.
            machine.sh("mount --bind /proc/sys/net /proc/sys/net")
            machine.sh("mount -o remount,bind,rw /proc/sys/net")
            yield machine
    finally:
        machine.close()


def typed_by(system, user, script):
    """A command that runs the script in the clone, which it first gives to that user."""
    system.write("/srv/script", f"cd {CLONE}\n{script}\n")
    return f"chown -R {user}: {CLONE}; su - {user} -c 'bash -e /srv/script'"


def test_a_package_that_apt_cannot_install_is_named(system):
    pin = "/etc/apt/preferences.d/absent"
    system.write(pin, "Package: libldns-dev\nPin: version *\nPin-Priority: -1\n")
    result = system.attempt(typed_by(system, "developer", "./dev run"))
    system.path(pin).unlink()
    from_apt, advice = result.stdout.split("The installation failed")
    assert "Depends: libldns-dev but it is not" in from_apt
    assert "libldns-dev" in advice and advice.endswith("ZKSIDE_DEV_INSTALL=no ./dev run\n")
    assert result.returncode == 1 and not system.path("/usr/sbin/policy-rc.d").exists()


@pytest.mark.parametrize(
    "user, command",
    [("developer", "sudo -E ./dev run"), ("developer", "./dev run"), ("root", "./dev run")],
)
def test_the_demo_runs_and_leaves_nothing_that_another_user_owns(system, user, command):
    ports = " ".join(f"{name}={free_port()}" for name in PORTS)
    answer = system.sh(typed_by(system, user, f"""
        export {ports}
        log=$(mktemp)
        {command} >$log 2>&1 &
        until grep -q 'zkside is running' $log; do
            test -e /proc/$! || {{ cat $log; exit 1; }}
            sleep 0.2
        done
        curl -sS --proxy 127.0.0.1:$DEMO_PROXY_PORT http://orders/
        sudo kill $!
        wait $!"""))
    assert answer.startswith("orders on port")
    assert system.sh(f"find {CLONE} ! -user {user}") == ""


@pytest.mark.parametrize("user", ["developer", "root"])
@pytest.mark.parametrize("command", ["test", "lint"])
def test_the_checks_pass(system, command, user):
    system.sh(typed_by(system, user, f"./dev {command}"))
    assert system.sh("systemctl list-units --state=active --plain --no-legend 'krb5*'") == ""


def test_the_tutorial_works(system):
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    (first_step,) = re.findall(r"^```sh\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    system.write("/etc/apt/apt.conf.d/yes", 'APT::Get::Assume-Yes "true";\n')
    built = system.sh(typed_by(system, "developer", f"{first_step}command -v zkside"))
    assert built.endswith(f"{CLONE}/build/zkside")
    system.sh(typed_by(system, "developer", "./dev test spring -k test_the_tutorial"))


def test_the_package_builds(system):
    system.sh(typed_by(system, "developer", "./dev package\nls dist/zkside_*.deb"))


def test_the_packages_of_every_other_command_can_be_installed(system):
    system.sh(typed_by(system, "developer", """
        source ./dev help
        for name in $(compgen -v | grep '_PACKAGES$'); do
            declare -n list=$name
            apt-get satisfy --simulate --no-install-recommends "${list[@]}"
        done"""))
