"""A real Kubernetes API server on loopback, and Helm. With no kubelet or controllers, no pod is made or run."""

import json
import os
import secrets
import ssl
import subprocess
from pathlib import Path

import httpx
import trustme
import yaml

from tests.support.environments import program
from tests.support.servers import Server, answers
from tests.support.waiting import wait_for

CHARTS = Path(__file__).parents[2] / "deploy/helm"
CUSTOM_KINDS = {
    "KafkaTopic": "kafka.strimzi.io/v1",
    "ScaledObject": "keda.sh/v1alpha1",
    "ServiceMonitor": "monitoring.coreos.com/v1",
    "TriggerAuthentication": "keda.sh/v1alpha1",
}
_VERSIONS = CUSTOM_KINDS | {
    "CronJob": "batch/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "Deployment": "apps/v1",
    "EndpointSlice": "discovery.k8s.io/v1",
    "Job": "batch/v1",
}


def pods(manifests):
    owners = [each["spec"] for each in manifests if each["kind"] in ("Deployment", "Job", "CronJob")]
    return [(owner["jobTemplate"]["spec"] if "jobTemplate" in owner else owner)["template"] for owner in owners]


class Etcd(Server):
    def command(self):
        peer = f"http://127.0.0.1:{self.other_port}"
        clients = f"--listen-client-urls={self.http}", f"--advertise-client-urls={self.http}"
        peers = f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"
        return program("etcd"), "--data-dir=data", *clients, *peers, f"--initial-cluster=default={peer}"

    def is_ready(self):
        return answers(f"{self.http}/health")


class ApiServer(Server):
    def __init__(self, folder, etcd):
        super().__init__(folder)
        self._etcd, self.url = etcd, f"https://127.0.0.1:{self.http_port}"
        authority, token = trustme.CA(), secrets.token_hex()
        self.ca = folder / "ca.crt"
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        trustme.CA().private_key_pem.write_to_path(folder / "accounts.pem")
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.ca)}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").touch(0o600)
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        trust, headers = ssl.create_default_context(cafile=self.ca), {"authorization": f"Bearer {token}"}
        self.api = httpx.Client(base_url=self.url, verify=trust, headers=headers, timeout=60, trust_env=False)

    def command(self):
        return (
            program("kube-apiserver"),
            f"--etcd-servers={self._etcd.http}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.http_port}",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--service-account-key-file=accounts.pem",
            "--service-account-signing-key-file=accounts.pem",
            f"--service-account-issuer={self.url}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
        )

    def is_ready(self):
        try:
            return self.api.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def kill(self):
        self.api.close()
        super().kill()

    def post(self, kind, namespace, body, **params):
        body = {"apiVersion": _VERSIONS.get(kind, "v1"), "kind": kind} | body
        return self.api.post(_path(kind, namespace), json=body, params=params)

    def create(self, kind, namespace, name, labels=None, **body):
        response = self.post(kind, namespace, {"metadata": {"name": name, "labels": labels}} | body)
        assert response.is_success, response.text

    def all(self, kind, namespace):
        items = self.api.get(_path(kind, namespace)).raise_for_status().json()["items"]
        return {item["metadata"]["name"]: item | {"kind": kind} for item in items}

    def define(self, kind, spec):
        """Adds a custom kind, and waits until Helm can find it."""
        (group, version), plural = _VERSIONS[kind].split("/"), f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
        self.create("CustomResourceDefinition", None, f"{plural}.{group}", spec=spec)
        aggregated = {"accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
        wait_for(lambda: plural in self.api.get("/apis", headers=aggregated).text, kind)
        wait_for(lambda: plural in self.api.get(f"/openapi/v3/apis/{group}/{version}").text, kind)

    def namespace(self, name=None):
        """A new one, which enforces the restricted profile."""
        name = name or f"n{secrets.token_hex(4)}"
        self.create("Namespace", None, name, {"pod-security.kubernetes.io/enforce": "restricted"})
        return name

    def token(self, namespace, account):
        response = self.api.post(f"{_path('ServiceAccount', namespace)}/{account}/token", json={"spec": {}})
        return response.raise_for_status().json()["status"]["token"]

    def helm(self, namespace, *arguments, values=None):
        # HELM_KUBEAPISERVER and its like would overrule the kubeconfig.
        env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
        env |= {"KUBECONFIG": str(self.folder / "kubeconfig"), "KUBECACHEDIR": str(self.folder / "cache")}
        command = [program("helm"), f"--namespace={namespace}", *arguments, *["-f", "-"] * (values is not None)]
        return subprocess.run(command, input=yaml.safe_dump(values), env=env, capture_output=True, text=True)


def _path(kind, namespace):
    root = f"/apis/{_VERSIONS[kind]}" if kind in _VERSIONS else "/api/v1"
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{kind.lower()}s"
