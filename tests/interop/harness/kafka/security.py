"""The settings with which each of Kafka's clients logs in, and verifies a server."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.driver import LIBRDKAFKA
from harness.security import mutual_tls, secret_of

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_STORE_PASSWORD = "public"


def login_module(mechanism: str) -> str:
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    return f"org.apache.kafka.common.security.{module} required"


def sasl(client: str, user: str, mechanism: str = "PLAIN", password: str = "") -> dict[str, str]:
    password = password or secret_of(user)
    config = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": mechanism}
    if client == LIBRDKAFKA:
        return config | {"sasl.username": user, "sasl.password": password}
    login = f'{login_module(mechanism)} username="{user}" password="{password}";'
    return config | {"sasl.jaas.config": login}


@dataclass(frozen=True)
class Certificates:
    """A server's for 127.0.0.1, its key, and the authority that signed it."""

    certificate: Path
    key: Path
    authority: Path

    @classmethod
    def make(cls, folder: Path) -> "Certificates":
        made = mutual_tls(folder)
        names = ("certPath", "keyPath", "trustCertPath")
        return cls(*(Path(made[f"tls.server.{name}"]) for name in names))

    def trust(self, client: str) -> dict[str, str]:
        if client == LIBRDKAFKA:
            return {"ssl.ca.location": str(self.authority)}
        store = self.authority.with_suffix(".jks")  # Java 2.3 reads no PEM.
        if not store.exists():
            command = "keytool -importcert -noprompt -storetype JKS -storepass"
            files = ["-file", str(self.authority), "-keystore", str(store)]
            subprocess.run(
                [*command.split(), _STORE_PASSWORD, *files], check=True, capture_output=True
            )
        return {"ssl.truststore.location": str(store), "ssl.truststore.password": _STORE_PASSWORD}
