"""What all commands share: help, wrong calls, finding the agent, errors and tables."""

import json
import re
import shlex
import socket

import pytest

from harness import free_port


def section(help_text, title):
    """The lines of a section of --help that start an entry."""
    body = help_text.partition(f"\n{title}:")[2].partition("\n\n")[0]
    return [line.strip() for line in body.splitlines() if re.match(r"  \S", line)]


def all_help(zkside, *path):
    result = zkside.run(*path, "--help")
    assert (result.returncode, result.stderr) == (0, "")
    pages = {path: result.stdout}
    for entry in section(result.stdout, "Commands"):
        pages |= all_help(zkside, *path, entry.split()[0])
    return pages


def test_every_help_is_regular_and_its_examples_use_real_options(zkside):
    pages = all_help(zkside)
    assert {("agent",), ("run",), ("drain",), ("lock",)} < set(pages)
    for path, text in pages.items():
        command = " ".join(["zkside", *path])
        assert text.startswith(f"Usage: {command} ")
        prose = text.partition("\nExamples:\n")[0].splitlines()[1:]
        assert max(map(len, prose)) <= 80, command
        examples = [line for line in section(text, "Examples") if command in line]
        assert examples, command
        if section(text, "Commands"):
            continue
        entries = [re.split(" {2,}", entry) for entry in section(text, "Options")]
        assert all(meaning[0].isupper() for _, meaning in entries), command
        options = {entry.split()[0] for entry in section(text, "Options")}
        for example in examples:
            call = re.split(r" -- | \| | && | \|\| |; |\)", example.partition(command)[2])[0]
            used = {word.split("=")[0] for word in shlex.split(call) if word.startswith("--")}
            assert used <= options, example


def test_help_and_version_answer_to_their_usual_spellings(zkside):
    assert re.fullmatch(r"zkside \d+\.\d+\.\d+\n", zkside.run("--version").stdout)
    assert zkside.run("version").stdout == zkside.run("--version").stdout
    assert json.loads(zkside.run("version", "--json").stdout)["version"]
    expected = zkside.run("pick", "--help").stdout
    assert zkside.run("help", "pick").stdout == zkside.run("pick", "-h").stdout == expected

    bare = zkside.run()
    assert (bare.returncode, bare.stdout) == (2, "")
    assert bare.stderr == zkside.run("help").stdout


@pytest.mark.parametrize(
    "call, message",
    [
        ("servcies", 'no command "servcies". Did you mean "services"?'),
        ("pick a --zoen=b", 'no option --zoen. Did you mean "--zone"?'),
        ("pick", "expected NAME"),
        ("pick ''", "got an empty argument, expected NAME"),
        ("pick a b", '"b" is one argument too many'),
        ("pick a --zone", "--zone"),
        ("pick a --key 1 --key 2", "--key may be given only once"),
        ("pick a --meta version", "expected KEY=VALUE"),
        ("pick a --meta version!=1", "no other comparison"),
        ("services a --meta version>=1", "no other comparison"),
        ("watch a --meta version==1", "no other comparison"),
        ("watch a --meta 'version = 1'", "no other comparison"),
        ("drain a ''", "got an empty argument"),
        ("pick a --token secret", "no option --token"),
        ("wait a --timeout 5", 'got "5", expected a duration'),
        ("drain", "--all"),
        ("run --name a --port 1 true", 'put "--" before the program'),
        ("run --name a --port 1 --", "the program to run"),
        ("register --name a", "--port"),
        ("register --name 'a b' --port 1", 'name: got "a b"'),
        ("register --name a --port 70000", "from 1 to 65535"),
        ("register --name a --port 1 --check htp=/", "http"),
        ("register --name a --port 1 --check command=true", "file"),
        ("register --name a --port 1 --check none --check tcp", "none"),
        ("register --name a --file a.yaml", "drop the other flags"),
        ("watch a --meta version", "expected KEY=VALUE"),
        ("agent --dev --zookeeper 127.0.0.1:1", "private ZooKeeper"),
    ],
)
def test_a_wrong_call_exits_2_and_says_what_is_wrong(zkside, call, message):
    result = zkside.run(*shlex.split(call), env={"ZKSIDE_AGENT": "absent.sock"})
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.endswith(' --help".\n')


@pytest.mark.parametrize(
    "call, exit_code, code, detail",
    [
        ("servcies", 2, "invalid_request", "Did you mean"),
        ("pick a --zoen=b", 2, "invalid_request", "no option --zoen"),
        ("config list a --format env", 2, "invalid_request", "either --format or --json"),
        ("elect /a --ttl 1s", 2, "invalid_request", "name the program"),
        ("pick absent", 1, "unknown_service", "absent"),
        ("drain absent", 1, "unknown_service", "absent"),
        ("config get a/b", 1, "not_found", ""),
        ("validate absent.yaml", 1, "invalid_config", "absent.yaml"),
        ("status --agent absent.sock", 1, "agent_unreachable", "no agent is running"),
    ],
)
def test_with_json_an_error_is_json(agent, call, exit_code, code, detail):
    result = agent.cli(*call.split(), "--json")
    error = json.loads(result.stderr)
    assert (result.returncode, error["level"], error["code"]) == (exit_code, "error", code)
    assert detail in error["detail"]


def test_json_does_not_go_with_a_program_to_elect(zkside):
    result = zkside.run("elect", "/a", "--json", "--", "true", env={"ZKSIDE_AGENT": "absent.sock"})
    assert result.returncode == 2 and "--json is for showing" in json.loads(result.stderr)["detail"]


@pytest.mark.parametrize("call, message", [("id /", "path"), ("lock /a --ttl 0 -- true", "ttl")])
def test_a_value_that_the_agent_refuses_is_a_wrong_call_too(agent, call, message):
    result = agent.cli(*call.split())
    assert result.returncode == 2 and message in result.stderr, result


def test_dev_refuses_a_connect_string_in_a_variable(zkside):
    result = zkside.run("agent", "--dev", env={"ZKSIDE_ZOOKEEPER_CONNECT": "127.0.0.1:1"})
    assert result.returncode == 2 and "ZKSIDE_ZOOKEEPER_CONNECT" in result.stderr


@pytest.mark.large
def test_dev_refuses_a_connect_string_in_its_file(zkside):
    (zkside.folder / "z.yaml").write_text("zookeeper: {connect: '127.0.0.1:1'}\n")
    listen = f"--listen=127.0.0.1:{free_port()}"
    result = zkside.run("agent", "--dev", "--config", "z.yaml", listen)
    assert result.returncode == 1 and "z.yaml:1" in result.stderr


def test_agent_flags_beat_variables_and_the_file(zk, make_agent):
    ports = [free_port(), free_port()]
    agent = make_agent("127.0.0.1:1", start=False, env={"ZKSIDE_READ_ONLY": "false"})
    agent.args = ["--zookeeper", zk.connect, "--read-only", "--state-dir", agent.folder / "other"]
    agent.args += [f"--listen=127.0.0.1:{port}" for port in ports]
    agent.start()
    for port in ports:
        assert agent.cli("services", "--agent", f"127.0.0.1:{port}").returncode == 0
    assert "read_only" in agent.cli("register", "--name", "a", "--port", 1).stderr
    assert (agent.folder / "other").is_dir() and not agent.state_dir.exists()


def test_no_agent_running_says_what_to_do(zkside):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(zkside.folder / "stale.sock"))
    for place in ["absent.sock", "stale.sock", f"http://127.0.0.1:{free_port()}"]:
        result = zkside.run("--agent", place, "status")
        assert result.returncode == 1
        assert f"no agent is running at {place}. Start one" in result.stderr


def test_permission_denied_says_what_to_do(agent):
    agent.socket.chmod(0)
    result = agent.cli("status", wrapper=["unshare", "--user"])  # Even root then has no override.
    assert result.returncode == 1
    assert f"permission denied on the agent's socket, {agent.socket}. Use sudo" in result.stderr


@pytest.mark.parametrize(
    "call", ["services", "doctor", "reload", "id /a", "lock /a -- true"]
)
def test_another_server_is_not_mistaken_for_the_agent(zkside, backend, call):
    for backend.status in [200, 404]:
        result = zkside.run("--agent", backend.url, *call.split())
        assert result.returncode == 1 and "is not a zkside agent's" in result.stderr


def test_a_command_finds_the_socket_that_the_agents_variables_name(agent):
    variables = {"ZKSIDE_AGENT": None, "ZKSIDE_API_SOCKET": str(agent.socket)}
    assert f" at {agent.socket}, " in agent.cli("status", env=variables).stdout


def test_a_proxy_variable_is_ignored(agent, backend):
    proxies = {"http_proxy": backend.url, "ALL_PROXY": backend.url}
    assert agent.cli("status", "--agent", agent.url, env=proxies).returncode == 0
    assert backend.connections == 0


def test_a_write_by_url_needs_the_token_from_a_file_or_a_variable(make_agent, tmp_path):
    token = "0123456789abcdef0123456789abcdef"
    file = tmp_path / "token"
    file.write_text(token + "\n")
    file.chmod(0o600)
    agent = make_agent(api={"token_file": str(file)})
    reload = ["reload", "--agent", agent.url]

    refused = agent.cli(*reload)
    assert refused.returncode == 1 and "--token-file" in refused.stderr
    assert agent.cli(*reload, env={"ZKSIDE_TOKEN": "wrong"}).returncode == 1
    assert agent.cli(*reload, env={"ZKSIDE_TOKEN": token}).returncode == 0
    assert agent.cli(*reload, env={"ZKSIDE_TOKEN_FILE": str(file)}).returncode == 0
    assert agent.cli(*reload, "--token-file", file, env={"ZKSIDE_TOKEN": "wrong"}).returncode == 0


def test_output_that_cannot_be_written_is_a_failure(zkside):
    result = zkside.run("--version", wrapper=["sh", "-c", 'exec "$0" "$@" >/dev/full'])
    assert result.returncode == 1 and "No space left" in result.stderr


def test_validate_notes_a_service_with_only_the_implicit_check(zkside):
    (zkside.folder / "z.yaml").write_text(
        "zookeeper: {connect: '127.0.0.1:1'}\n"
        "services:\n"
        "  - {name: implicit, port: 1}\n"
        "  - {name: chosen, port: 2, checks: [{tcp: 2}]}\n"
        "  - {name: unchecked, port: 3, checks: []}\n"
    )
    result = zkside.run("validate", "z.yaml")
    verdict, note = result.stdout.splitlines()
    assert result.returncode == 0 and verdict.endswith("z.yaml: valid, with 3 services")
    assert "z.yaml:3: implicit-1 has only the implicit TCP check" in note
    assert len(json.loads(zkside.run("validate", "z.yaml", "--json").stdout)["notes"]) == 1


def test_validate_points_at_a_mistake(zkside):
    (zkside.folder / "z.yaml").write_text("zookeeper: {connect: '127.0.0.1:1'}\nhold: 5x\n")
    result = zkside.run("validate", "z.yaml")
    assert (result.returncode, result.stdout) == (1, "")
    assert 'z.yaml:2: hold: got "5x"' in result.stderr
    assert json.loads(zkside.run("validate", "z.yaml", "--json").stdout)["valid"] is False
    assert zkside.run("validate", "absent.yaml").returncode == 1


def test_validate_without_a_file_checks_the_variables(zkside):
    variables = {"ZKSIDE_ZOOKEEPER_CONNECT": "127.0.0.1:1"}
    assert zkside.run("validate", env=variables).returncode == 0
    result = zkside.run("validate", env={**variables, "ZKSIDE_HOLD": "soon"})
    assert result.returncode == 1 and "ZKSIDE_HOLD" in result.stderr
