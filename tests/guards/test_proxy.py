"""What a worker sees through `wrap` is what it would have seen without."""

import http.client
import json
import secrets
import socket
import ssl
from urllib.parse import urlsplit

import httpx2
import pytest
import trustme

from guards.upstream import BODY, Upstream
from guards.wrapping import proxy, wrap
from harness.daemon import free_address

pytestmark = pytest.mark.xdist_group("proxy")

ROUTES = {
    "passed on": ("POST", "/v1/messages"),
    "read by the hook": ("GET", "/v1/sessions/sesn_1"),
    "upload": ("POST", "/v1/memory_stores/memstore_1/memories"),
}
UPLOAD = {"path": "/a.md", "content": "é"}


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def url(upstream):
    with proxy(upstream.url, "--undo", "--hold-secrets") as process:
        yield process.url


@pytest.fixture(scope="module")
def client():
    """The Python SDK's own."""
    with httpx2.Client(trust_env=False, timeout=30) as client:
        yield client


def outcome(client, base, route, act, **options):
    method, path = ROUTES[route]
    body = UPLOAD if method == "POST" else None
    try:
        answer = client.request(method, f"{base}{path}?act={act}", json=body, **options)
    except httpx2.TimeoutException:
        return "timeout"
    except httpx2.TransportError:
        return "broken connection"
    kept = [answer.headers.get_list(name) for name in ("retry-after", "set-cookie", "x-long")]
    return answer.status_code, kept, answer.content


@pytest.mark.parametrize("route", ROUTES)
def test_each_answer_and_each_failure_arrives_as_it_would_have(upstream, url, client, route):
    answers = ["200", "400", "401", "409", "429", "500", "529", "empty", "zipped"]
    answers += ["error_page", "odd_json", "long_header"]
    failures = ["close", "reset", "garbage", "cut_short", "cut_chunks"]
    for act in (*failures, *answers):
        direct = outcome(client, upstream.url, route, act)
        before = len(upstream.requests)

        assert outcome(client, url, route, act) == direct, act
        assert (direct == "broken connection") == (act in failures)
        assert len(upstream.requests) == before + 1, f"{act} was sent again"


def test_a_slow_answer_comes_piece_by_piece(url, client):
    with client.stream("GET", f"{url}/v1/sessions/sesn_1?act=trickle") as answer:
        pieces = list(answer.iter_bytes())
    assert len(pieces) > 1 and b"".join(pieces) == BODY


def test_a_worker_that_gives_up_takes_its_request_with_it(upstream, url, client):
    assert outcome(client, url, "upload", "hang", timeout=0.5) == "timeout"
    assert upstream.abandoned.wait(30)


def test_requests_that_hang_hold_up_no_other(upstream, url, client, stack):
    address = urlsplit(url)
    for _ in range(120):  # aiohttp's own limit is 100.
        link = stack.enter_context(socket.create_connection((address.hostname, address.port)))
        link.sendall(f"GET {address.path}/v1/models?act=hang HTTP/1.1\r\nHost: a\r\n\r\n".encode())
    assert outcome(client, url, "passed on", "200")[0] == 200


def test_each_event_is_passed_on_before_the_next_exists(upstream, url, client):
    with client.stream("GET", f"{url}/v1/sessions/sesn_1/events/stream?act=stream") as answer:
        pieces = answer.iter_bytes()
        for event in (b": ping\n\n", b'data: {"type": "agent.mes', b'sage"}\n\n'):
            upstream.events.put(event)
            assert next(pieces) == event
        upstream.events.put(None)
        assert list(pieces) == []


def test_a_request_arrives_as_it_was_sent(upstream, url, client):
    body, target = secrets.token_bytes(3_000_000), "/v1/files/a%2Fb%20c?x[]=1&x[]=%7E+"
    headers = {"authorization": f"Bearer {secrets.token_hex()}", "content-encoding": "gzip"}
    for base in (upstream.url, url):
        client.cookies.clear()
        client.post(base + target, content=body, headers=headers)

    def seen(request):
        method, path, headers, body = request
        return method, path, {k.lower(): v for k, v in headers.items() if k != "Connection"}, body

    direct, relayed = map(seen, upstream.requests[-2:])
    assert relayed == direct


def test_a_redirect_is_the_workers_to_follow_and_keeps_its_credential(upstream, url, client):
    headers = {"authorization": "Bearer made-up"}
    answer = client.get(f"{url}/v1/models?act=moved", headers=headers, follow_redirects=True)

    assert [each.status_code for each in answer.history] == [307]
    _, path, sent, _ = upstream.requests[-1]
    assert (path, sent["authorization"]) == ("/v1/elsewhere", "Bearer made-up")


def test_nothing_goes_to_another_server(url):
    with Upstream() as other:
        host = urlsplit(other.url).netloc
        odd_path = f"{urlsplit(url).path}//{host}/"
        for method, target in (("GET", other.url), ("GET", odd_path), ("CONNECT", host)):
            link = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
            link.request(method, target, headers={"Host": host})
            assert link.getresponse().status == (200 if target.startswith("/") else 400)
            link.close()
        assert other.requests == []


def test_a_process_that_knows_only_the_port_is_not_served(upstream, url, client):
    address, before = urlsplit(url), len(upstream.requests)
    for prefix in ("", address.path[:-1], f"{address.path}0", f"/{secrets.token_hex(16)}"):
        for route in ROUTES:
            assert outcome(client, f"http://{address.netloc}{prefix}", route, "200")[0] == 403
    assert len(upstream.requests) == before


@pytest.mark.parametrize(
    ("variable", "folder"),
    [("HOME", ".config/anthropic"), ("XDG_CONFIG_HOME", "anthropic"), ("ANTHROPIC_CONFIG_DIR", "")],
)
def test_a_profile_with_a_gateway_needs_the_base_url_named(tmp_path, variable, folder):
    (profile := tmp_path / folder / "configs/work.json").parent.mkdir(parents=True)
    profile.with_name("broken.json").write_text("{")
    given = {"HOME": str(tmp_path / "home"), variable: str(tmp_path)}

    profile.write_text(json.dumps({"base_url": "https://api.anthropic.com/"}))
    assert wrap("true", ANTHROPIC_BASE_URL="", **given).returncode == 0

    profile.write_text(json.dumps({"base_url": "http://127.0.0.1:9"}))
    done = wrap("echo", "started", ANTHROPIC_BASE_URL="", **given)
    assert (done.returncode, done.stdout) == (2, "")
    assert str(profile) in done.stderr and "set ANTHROPIC_BASE_URL" in done.stderr
    assert wrap("true", **given).returncode == 0


def test_it_adds_no_credential_and_logs_none(upstream, client, tmp_path):
    key = secrets.token_hex()
    (tmp_path / ".netrc").write_text(f"default login me password {key}\n")
    held = {"HOME": str(tmp_path), "ANTHROPIC_API_KEY": key, "ANTHROPIC_ENVIRONMENT_KEY": key}
    with proxy(f"{upstream.url}/gateway/", **held) as process:
        for _ in range(2):  # The first answer sets a cookie.
            client.cookies.clear()
            client.get(f"{process.url}/v1/models")
        _, path, sent, _ = upstream.requests[-1]
        assert path == "/gateway/v1/models"
        assert key not in str(sent) and not {"authorization", "cookie"} & {*map(str.lower, sent)}

        for act in ("reset", "garbage"):
            outcome(client, process.url, "passed on", act, headers={"x-api-key": key})
        with socket.create_connection(("127.0.0.1", urlsplit(process.url).port)) as link:
            link.sendall(f"GET / HTTP/1.1\r\nx-api-key: \0{key}\r\n\r\n".encode())
            link.recv(100)
        _, log = process.communicate("\n")

    assert log.count("POST /gateway/v1/messages failed") == 2 and key not in log


def test_an_upstream_that_is_down_is_a_broken_connection(client):
    with proxy(f"http://{free_address()}") as process:
        assert outcome(client, process.url, "upload", "200") == "broken connection"
        assert "Cannot connect" in process.communicate("\n")[1]


@pytest.mark.parametrize("trusted_by", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "NOTHING"])
def test_tls_is_verified(client, tmp_path, trusted_by):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trust = {trusted_by: str(tmp_path / "ca.pem")}
    with Upstream(tls) as upstream, proxy(upstream.url, **trust) as process:
        result = outcome(client, process.url, "passed on", "200")
        if trusted_by == "NOTHING":
            assert result == "broken connection" and not upstream.requests
            assert "CERTIFICATE_VERIFY_FAILED" in process.communicate("\n")[1]
        else:
            assert result[0] == 200


@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
def test_the_sites_proxy_is_used_unless_the_upstream_is_exempt(upstream, client, no_proxy):
    with Upstream() as site:
        site_url = site.url.replace("//", "//me:made-up@")
        with proxy(upstream.url, HTTP_PROXY=site_url, NO_PROXY=no_proxy) as process:
            assert client.get(f"{process.url}/v1/models").status_code == 200

    through = [(path, "Proxy-Authorization" in sent) for _, path, sent, _ in site.requests]
    assert through == ([] if no_proxy else [(f"{upstream.url}/v1/models", True)])


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("ANTHROPIC_BASE_URL", "127.0.0.1:9/made-up"),
        ("ANTHROPIC_BASE_URL", "http://me:made-up@127.0.0.1:9"),
        ("ALL_PROXY", "socks5://me:made-up@127.0.0.1:9"),
    ],
)
def test_an_address_that_cannot_be_used_is_named_and_not_quoted(variable, value):
    done = wrap("echo", "started", **{variable: value})
    assert (done.returncode, done.stdout) == (2, "")
    assert variable in done.stderr and "made-up" not in done.stderr
