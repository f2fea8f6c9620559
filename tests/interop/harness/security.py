"""Certificates and credentials for a cluster of a test's own."""

import json
import subprocess
from pathlib import Path
from typing import Any

from harness.model import Options
from harness.process import installed
from harness.server import ROCKETMQ, Broker

ROOT_USER = "root-user"
_PROVIDERS = "org.apache.rocketmq.auth.{0}.provider.Local{1}MetadataProvider"


def secret_of(user: str) -> str:
    return f"secret-of-{user}"


def signing(user: str, **more: Any) -> Options:
    return Options(access_key=user, secret_key=secret_of(user), **more)


def write_credentials(file: Path, user: str) -> Path:
    """In the form of RocketMQ's `tools.yml`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"accessKey: {user}\nsecretKey: {secret_of(user)}\n")
    return file


def require_users(broker: Broker) -> None:
    """RocketMQ 5's access control, with one admin."""
    first = {"username": ROOT_USER, "password": secret_of(ROOT_USER)}
    broker.config |= {
        "authenticationEnabled": "true",
        "authorizationEnabled": "true",
        "initAuthenticationUser": json.dumps(first),
    }
    if broker.product == ROCKETMQ:
        inner = {"accessKey": ROOT_USER, "secretKey": secret_of(ROOT_USER)}
        broker.config["innerClientAuthenticationCredentials"] = json.dumps(inner)
        for part in ("authentication", "authorization"):
            broker.config[f"{part}MetadataProvider"] = _PROVIDERS.format(part, part.title())


def mutual_tls(folder: Path) -> dict[str, str]:
    """Settings for clients and servers alike, with RSA keys from OpenSSL."""
    folder.mkdir(parents=True)
    common = "req -x509 -newkey rsa:2048 -nodes -days 2"
    for arguments in (
        f"{common} -subj /CN=authority -keyout ca.key -out ca.pem",
        f"{common} -subj /CN=member -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1,DNS:localhost"
        " -addext basicConstraints=CA:FALSE",
    ):
        command = [installed("openssl"), *arguments.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    files = {"certPath": "own.pem", "keyPath": "own.key", "trustCertPath": "ca.pem"}
    paths = {
        f"tls.{side}.{key}": str(folder / name)
        for side in ("client", "server")
        for key, name in files.items()
    }
    return paths | {
        "tls.test.mode.enable": "false",
        "tls.client.authServer": "true",
        "tls.server.mode": "enforcing",
        "tls.server.need.client.auth": "require",
    }
