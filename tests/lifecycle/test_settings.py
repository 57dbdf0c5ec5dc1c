"""Settings from the file, the environment and flags."""

import functools

import pytest

from sidewatch.config import credentials, fingerprints, sources
from sidewatch.config.export import Forward
from sidewatch.config.tables import Address
from sidewatch.errors import SidewatchError


@pytest.fixture
def load(tmp_path):
    def load(text="", flags=None, **environ):
        file = tmp_path / "sidewatch.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return sources.load(file, flags, environ)

    return load


def test_flags_win_over_the_environment_and_that_over_the_file(load):
    text = '[memory]\nroot = "/file"\nmax_files = 1\nmax_file_bytes = 5'
    environ = {"SIDEWATCH_MEMORY_ROOT": "/a, /b", "SIDEWATCH_MEMORY_MAX_FILES": "2000"}

    assert load(text, **environ).memory.roots == ("/a", "/b")
    memory = load(text, {"memory": {"root": ["/flag"]}}, **environ).memory
    assert (memory.roots, memory.max_files, memory.max_file_bytes) == (("/flag",), 2000, 5)


def test_the_environment_can_name_the_file(tmp_path):
    (file := tmp_path / "other.toml").write_text("[runs]\nmax_open = 7")
    assert sources.load(None, None, {"SIDEWATCH_CONFIG": str(file)}).runs.max_open == 7


def test_the_environment_can_complete_a_table_of_the_file(load):
    text = '[alertmanager]\nlabels = {team = "agents"}'
    pusher = load(text, SIDEWATCH_ALERTMANAGER_ENDPOINT="http://127.0.0.1:9093").alertmanager
    assert (pusher.endpoint, pusher.labels) == ("http://127.0.0.1:9093", {"team": "agents"})


def test_every_setting_can_come_from_the_environment(load):
    text = PUSH + '[fleet]\nurl = "postgresql://db"\ncontent = true\n[memory]\nrescan_seconds = 5'
    expected, environ = load(text), {}
    for keys, _ in sources.names():
        value = functools.reduce(getattr, keys, expected)
        spelt = ",".join(value) if isinstance(value, tuple) else str(value)
        if value is not None and (value or keys[-1] not in ("rules", "off", "forward")):
            environ["SIDEWATCH_" + "_".join(keys).upper()] = spelt

    assert load(**environ | {"SIDEWATCH_MEMORY_ROOT": "/a"}) == load(text + '\nroot = ["/a"]')


def test_tables_in_the_environment_are_toml(load):
    [forward] = load(SIDEWATCH_FORWARD='[{endpoint = "http://127.0.0.1:1", name = "a"}]').forward
    assert forward.label == "a"


def test_variables_that_are_not_settings_are_left_alone(load):
    settings = load(
        '[otlp]\ntoken_env = "SIDEWATCH_OTLP_TOKEN"',
        SIDEWATCH_OTLP_TOKEN="secret",
        SIDEWATCH_OTLP_PORT_4317_TCP="tcp://127.0.0.1:4317",
        SIDEWATCH_METRICS_SERVICE_HOST="127.0.0.1",
        SIDEWATCH_HOOK_SOCKET="/hook.sock",
    )
    assert settings.memory.hook_socket == "/hook.sock"


def test_relative_paths_count_from_the_file(load, tmp_path):
    settings = load(
        'state_dir = "state"\n[memory]\nread_only = ["policy"]\n[[forward]]\n'
        'endpoint = "http://127.0.0.1:1"\nheader_files = {key = "key"}\nheaders = {root = "a"}'
    )
    assert settings.state_dir == str(tmp_path / "state")
    assert settings.forward[0].header_files == {"key": str(tmp_path / "key")}
    assert (settings.forward[0].headers, settings.memory.read_only) == ({"root": "a"}, ("policy",))


def test_a_file_from_a_windows_editor_is_read(load):
    assert load(b'\xef\xbb\xbf[conventions]\r\nmode = "Reject"\r\n').conventions.mode == "reject"


PUSH = '[alertmanager]\nendpoint = "http://127.0.0.1:1"\n'


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[memory]\nreadonly = []", "`memory.readonly`; did you mean `read_only`?"),
        ("[memroy]", "did you mean `memory`?"),
        ('[memory]\nread_only = "policy"', "`memory.read_only`"),
        ('[memory]\nmax_files = "many"', "`memory.max_files`"),
        ("[memory]\nrescan_seconds = 0", "`memory.rescan_seconds`"),
        ("[memory]\nrescan_seconds = nan", "`memory.rescan_seconds`"),
        ('[memory]\nroot = ["/a\\u0000"]', "`memory.root[0]` holds a NUL"),
        ('[memory]\nroot = ""', "`memory.root`"),
        ('state_dir = ""', "`state_dir`"),
        ('[conventions]\nmode = "fix"', "one of reject, repair, report"),
        ('[otlp]\ngrpc = "4317"', "`otlp.grpc` must be HOST:PORT"),
        ('[otlp]\nhttp = "http://localhost:4318"', "`otlp.http` must be HOST:PORT"),
        ('[metrics]\nlisten = "a..b:1"', "`metrics.listen` must be HOST:PORT"),
        ('[metrics]\nlisten = "localhost:65536"', "`metrics.listen` must be HOST:PORT"),
        ('[otlp]\ncert_file = "a"', "`key_file`"),
        ('[otlp]\ntoken_file = "a"\ntoken_env = "A"', "not both"),
        ('[forward]\nendpoint = "http://127.0.0.1:1"', "`forward`"),
        ('[[forward]]\nendpoint = "127.0.0.1:1"', "http://"),
        ('[[forward]]\nendpoint = "http://127.0.0.1:1"\n' * 2, "give each a `name`"),
        (PUSH + 'labels = {"my-team" = "a"}', "'my-team' is not a valid name"),
        (PUSH + 'labels = {store = "a"}', "cannot set store"),
        ("[memory\n", "line 1"),
        ('host\xa0= "a"', "line 1, column 5"),
        ("\r\nhost = “a”", "line 2, column 8"),
        ('```toml\nhost = "a"\n```', "line 1, column 1"),
        ('[[content.rules]]\npattern = "\\d"', "line 2"),
        ('drain_seconds = "3s"', "`drain_seconds` must be a number, with no quotes"),
        ('[content]\nredact_spans = "true"', "true or false"),
        ('[[content.rules]]\nname = "número"\npattern = "a"', "ASCII letters"),
        ("[memory]".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named(load, text, named):
    with pytest.raises(SidewatchError, match=r"sidewatch\.toml") as raised:
        load(text, SIDEWATCH_LOG_LEVEL="info")
    assert named in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("SIDEWATCH_MEMORY_READONLY", "a", "did you mean SIDEWATCH_MEMORY_READ_ONLY?"),
        ("SIDEWATCH_MEMORY_MAX_FILES", "10,000", "must be a number"),
        ("SIDEWATCH_CONTENT_REDACT_SPANS", "perhaps", "must be true or false"),
        ("SIDEWATCH_LOG_LEVEL", "loud", "`log.level`"),
        ("SIDEWATCH_FORWARD", "http://127.0.0.1:1", "must be TOML"),
    ],
)
def test_a_mistake_in_the_environment_is_named(load, name, value, named):
    with pytest.raises(SidewatchError, match=r"^environment: ") as raised:
        load(**{name: value})
    assert named in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        '[otlp]\ntoken_env = "sk-hunter2"',
        PUSH + 'header_env = {authorization = "Bearer hunter2"}',
        PUSH + 'headers = {authorization = "hunter2\\nmore"}',
        PUSH + "headers = {authorization = hunter2}",
        '[alertmanager]\nendpoint = "http://user:hunter2@127.0.0.1:1"',
        '[alertmanager]\nendpoint = "http://user:hunter2/@127.0.0.1:1"',
    ],
)
def test_a_secret_in_the_wrong_place_is_not_quoted(load, text):
    with pytest.raises(SidewatchError) as raised:
        credentials.headers(load(text).alertmanager)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("text", ["127.0.0.1:0", "[::1]:4317", "my-host.example.com:1"])
def test_an_address_is_read_as_it_is_written(text):
    assert str(Address.parse("otlp.grpc", text)) == text


def test_the_case_of_https_does_not_turn_tls_off():
    assert credentials.client_context(Forward(endpoint="HTTPS://127.0.0.1:1"))


@pytest.mark.parametrize("line", ['host =\u00a0"a"', "host = \u201ca\u201d"])
def test_what_a_paste_put_in_is_named(load, line):
    with pytest.raises(SidewatchError, match="Line 2 has a no-break space or a curly quote"):
        load(f"# \u201cpasted\u201d\n{line}")


def test_a_key_file_gives_the_same_fingerprints_however_it_was_saved(load, tmp_path):
    file, lines = tmp_path / "shared.key", ["a" * 64, "b" * 24]
    settings = load(f'[content]\nkey_file = "{file}"')

    def fingerprint(text):
        file.write_bytes(text.encode())
        return fingerprints.load(settings).of("digest")

    assert fingerprint("\ufeff" + " \r\n".join([*lines, "", ""])) == fingerprint("\n".join(lines))
