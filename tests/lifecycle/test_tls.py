"""TLS, mutual TLS and tokens, on the receivers and towards back ends."""

import json
import ssl
import subprocess
from pathlib import Path

import grpc
import pytest
import trustme
import urllib3

from harness import needs, spans
from harness.backend import free_port
from harness.daemon import Daemon
from sidewatch.otlp.messages import GRPC_SERVICE

pytestmark = pytest.mark.xdist_group("lifecycle tls")

TOKEN = "hunter2-token"
BEARER = f"Bearer {TOKEN}"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Paths by name. The stranger's certificate comes from another authority."""
    folder, authority = tmp_path_factory.mktemp("pem"), trustme.CA()
    blobs = {"ca": authority.cert_pem}
    for name, issuer in (("server", authority), ("client", authority), ("stranger", trustme.CA())):
        issued = issuer.issue_cert("127.0.0.1")
        blobs |= {name: issued.cert_chain_pems[0], f"{name}.key": issued.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return {name: str(folder / name) for name in blobs}


def identity(pem, name):
    return {"cert_file": pem[name], "key_file": pem[f"{name}.key"]}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, pem):
    """It wants both a client certificate and the token."""
    otlp = identity(pem, "server") | {"client_ca_file": pem["ca"], "token_env": "TOKEN"}
    with Daemon(tmp_path_factory.mktemp("guarded"), env={"TOKEN": TOKEN}, otlp=otlp) as daemon:
        yield daemon


def over_grpc(daemon, pem, client, authorization):
    names = ("ca", f"{client}.key", client) if client else ("ca",)
    channel = (
        grpc.secure_channel(
            daemon.grpc, grpc.ssl_channel_credentials(*(Path(pem[n]).read_bytes() for n in names))
        )
        if pem
        else grpc.insecure_channel(daemon.grpc)
    )
    body = spans.request(spans.run()).SerializeToString()
    try:
        with channel:
            export = channel.unary_unary(f"/{GRPC_SERVICE}/Export")
            export(body, timeout=30, metadata=[("authorization", authorization)])
    except grpc.RpcError as error:
        return {"UNAUTHENTICATED": "unauthenticated", "UNAVAILABLE": "cut off"}[error.code().name]
    return "accepted"


def test_pem_files_may_have_a_byte_order_mark_and_crlf(tmp_path, pem):
    saved = {name: str(tmp_path / name) for name in pem}
    for name, path in saved.items():
        Path(path).write_text(Path(pem[name]).read_text(), "utf-8-sig", newline="\r\n")
    otlp = identity(saved, "server") | {"client_ca_file": saved["ca"]}

    with Daemon(tmp_path, otlp=otlp) as daemon:
        assert over_grpc(daemon, pem, "client", "") == "accepted"
        assert over_http(daemon, pem, "client", "") == "accepted"


def over_http(daemon, pem, client, authorization):
    context = ssl.create_default_context(cafile=pem["ca"]) if pem else None
    if client:
        context.load_cert_chain(pem[client], pem[f"{client}.key"])
    url = f"{'https' if pem else 'http'}://{daemon.http}/v1/traces"
    body = spans.request(spans.run()).SerializeToString()
    headers = {"content-type": "application/x-protobuf", "authorization": authorization}
    try:
        with urllib3.PoolManager(ssl_context=context, retries=False, timeout=30) as pool:
            status = pool.request("POST", url, body=body, headers=headers).status
    except (urllib3.exceptions.ProtocolError, urllib3.exceptions.SSLError):
        return "cut off"
    return {200: "accepted", 401: "unauthenticated"}[status]


@pytest.mark.parametrize("send", [over_grpc, over_http])
@pytest.mark.parametrize(
    ("tls", "client", "authorization", "outcome"),
    [
        (True, "client", BEARER, "accepted"),
        (True, "client", "", "unauthenticated"),
        (True, "client", f"{BEARER}x", "unauthenticated"),
        (True, "client", f"Basic {TOKEN}", "unauthenticated"),
        (True, "stranger", BEARER, "cut off"),
        (True, None, BEARER, "cut off"),
        (False, None, BEARER, "cut off"),
    ],
)
def test_only_a_known_client_with_the_token_gets_in(
    guarded, pem, send, tls, client, authorization, outcome
):
    before = guarded.value("spans_received_total")

    assert send(guarded, pem if tls else None, client, authorization) == outcome

    assert (guarded.value("spans_received_total") > before) == (outcome == "accepted")
    assert TOKEN not in guarded.log() + guarded.scrape()
    for line in guarded.log().splitlines():
        assert json.loads(line)["event"] != "library_error", line


def test_plain_tls_needs_no_certificate_and_a_reload_rotates_the_token(start, pem, tmp_path):
    (file := tmp_path / "token").write_text("old\n")
    daemon = start(otlp=identity(pem, "server") | {"token_file": str(file)})

    file.write_text("new\n")
    daemon.reload()

    for send in (over_grpc, over_http):
        assert send(daemon, pem, None, "Bearer new") == "accepted"
        assert send(daemon, pem, None, "Bearer old") == "unauthenticated"


def test_forwarders_prove_themselves_check_the_server_and_log_no_secret(
    start, guarded, pem, tmp_path
):
    (tmp_path / "header").write_text(BEARER)
    secret = {"header_files": {"authorization": str(tmp_path / "header")}}
    forward = [
        {"name": f"{name} {protocol}", "endpoint": f"https://{address}", "protocol": protocol}
        | identity(pem, "client")
        | trust
        | secret
        for protocol, address in (("grpc", guarded.grpc), ("http/protobuf", guarded.http))
        for name, trust in (("trusting", {"ca_file": pem["ca"]}), ("wary", {}))
    ]
    pusher = {"endpoint": f"http://127.0.0.1:{free_port()}", **secret}
    daemon = start(forward=forward, alertmanager=pusher, log={"level": "debug"})

    daemon.export(spans.request(sent := spans.run()))

    for protocol in ("grpc", "http/protobuf"):
        daemon.wait_value("forward_spans_total", len(sent), destination=f"trusting {protocol}")
    daemon.wait(lambda: len(daemon.events("forward_failed")) == 2)
    assert daemon.value("forward_spans_total") == 2 * len(sent)
    assert TOKEN not in daemon.log() + daemon.scrape()
    assert all(line.startswith("{") for line in daemon.log().splitlines())
    assert not daemon.events("receiver_open")


def test_a_key_that_does_not_fit_stops_the_start_with_one_line(tmp_path, stack, pem):
    daemon = Daemon(tmp_path, otlp={"cert_file": pem["server"], "key_file": pem["client.key"]})
    stack.callback(daemon.close)
    [line] = daemon.cli("run", status=2).splitlines()
    assert f"cannot load the TLS files {pem['server']}" in line


def test_a_receiver_open_to_the_network_is_warned_of_until_it_has_a_token(start):
    """The daemon gets a network namespace of its own, in which nothing can reach it."""
    isolated = [needs.program("unshare"), "--net"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("needs CAP_SYS_ADMIN, for a network namespace")
    everywhere = {"grpc": "0.0.0.0:4317", "http": "0.0.0.0:4318"}
    daemon = start(
        prefix=isolated, env={"TOKEN": TOKEN}, otlp=everywhere, metrics={"listen": "0.0.0.0:19317"}
    )
    assert [event["address"] for event in daemon.events("receiver_open")] == [*everywhere.values()]

    daemon.reload(otlp={"token_env": "TOKEN"})
    assert len(daemon.events("receiver_open")) == 2
    daemon.reload(otlp={"token_env": ""})
    assert len(daemon.events("receiver_open")) == 4
