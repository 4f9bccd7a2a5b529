"""The host's tokens and certificate, made on first use and readable by its user alone."""

import datetime
import secrets
from collections.abc import Callable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from jigless.errors import JiglessError
from jigless.pairing import CERTIFICATE_NAME
from jigless.storage import state_folder, write_atomically

_PEM = serialization.Encoding.PEM


def new_token() -> str:
    return secrets.token_urlsafe(32)


def inner_token() -> str:
    """What the services show each other."""
    return _kept(state_folder("inner") / "token", new_token)


def client_token() -> str:
    """What paired clients show the gateway."""
    return _kept(state_folder("gateway") / "token", new_token)


def identity_path() -> Path:
    """The gateway's key and certificate."""
    return state_folder("gateway") / "tls.pem"


def key_and_certificate() -> tuple[str, str]:
    key, marker, rest = _kept(identity_path(), _new_identity).partition("-----BEGIN CERTIFICATE")
    return key, marker + rest


def _kept(path: Path, make: Callable[[], str]) -> str:
    if not path.exists():
        write_atomically(path, make().encode(), mode=0o600, replace=False)
    if len(secret := path.read_text().strip()) < 32:
        raise JiglessError(f"{path}: too short to be safe; delete it to have a new one made")
    return secret


def _new_identity() -> str:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, CERTIFICATE_NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=2))
        .not_valid_after(now + datetime.timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(CERTIFICATE_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (private + certificate.public_bytes(_PEM)).decode()
