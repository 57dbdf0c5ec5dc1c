"""The manifests, as a real kube-apiserver takes them. There is no node, so no pod runs."""

import json
import secrets
import subprocess

import pytest
import trustme

from deployment.network import HOST, own_network
from harness import needs
from harness.waiting import wait_for

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("kubernetes")]

MANIFESTS = needs.REPOSITORY / "config" / "kubernetes"


def serve(stack, folder, program, *flags):
    log = stack.enter_context((folder / f"{program}.log").open("w"))
    command = [needs.system_part(f"conda/bin/{program}"), *flags]
    process = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
    stack.callback(process.kill)


@pytest.fixture
def kubectl(tmp_path, stack):
    """Runs kubectl against a new cluster, in a namespace that enforces the strictest profile."""
    stack.enter_context(own_network())
    authority, token = trustme.CA(key_type=trustme.KeyType.RSA), secrets.token_hex()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate = authority.issue_cert(HOST, key_type=trustme.KeyType.RSA)
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    (tmp_path / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    serve(stack, tmp_path, "etcd", "--unsafe-no-fsync")
    serve(
        *(stack, tmp_path, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379"),
        *(f"--advertise-address={HOST}", f"--bind-address={HOST}", "--token-auth-file=tokens.csv"),
        *("--tls-cert-file=server.pem", "--tls-private-key-file=server.pem"),
        *("--service-account-key-file=server.pem", "--service-account-signing-key-file=server.pem"),
        *("--service-account-issuer=https://cluster.invalid", "--endpoint-reconciler-type=none"),
    )
    client = [needs.system_part("conda/bin/kubectl"), f"--server=https://{HOST}:6443"]
    client += ["--certificate-authority=ca.pem", f"--token={token}", "--warnings-as-errors"]

    def kubectl(*arguments, check=True, input=None):
        options = {"cwd": tmp_path, "env": {"HOME": tmp_path}, "input": input, "timeout": 120}
        done = subprocess.run([*client, *arguments], capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    log = (tmp_path / "kube-apiserver.log").read_text
    wait_for(lambda: kubectl("get", "namespace", "default", check=False), "the server", 180, log)
    restricted = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    kubectl("label", "namespace", "default", *restricted)
    kubectl("create", "serviceaccount", "default")  # A controller would.
    return kubectl


def test_the_folder_applies_to_a_bare_cluster_and_its_pods_meet_the_restricted_profile(kubectl):
    kubectl("apply", "--validate=strict", "--filename", MANIFESTS)
    kubectl("apply", "--validate=strict", "--filename", MANIFESTS.parent / "hub/kubernetes.yaml")

    deployments = json.loads(kubectl("get", "deployments,statefulsets", "--output=json"))["items"]
    assert "agent-worker" in [each["metadata"]["name"] for each in deployments]
    for each in deployments:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": each["metadata"]["name"]}}
        pod["spec"] = each["spec"]["template"]["spec"]
        for claim in each["spec"].get("volumeClaimTemplates", ()):
            pod["spec"]["volumes"].append({"name": claim["metadata"]["name"], "emptyDir": {}})
        kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(pod))
        pod["spec"]["hostPID"] = True
        with pytest.raises(AssertionError, match="violates PodSecurity"):
            kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(pod))
