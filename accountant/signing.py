"""The ledger's Ed25519 key, and the receipts and checkpoints that it signs.

Both are pins: `purpose.seq.hash.signature`, saying that entry `seq` had this hash. A receipt pins
a release. A checkpoint pins what was then the last entry, so no receipt can stand in for one.
"""

import os
import re
import tempfile
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from accountant.errors import Invalid, LedgerUnavailable

_PIN = re.compile(r"(receipt|checkpoint)\.([1-9]\d{0,18})\.([\w-]{43})\.([\w-]{86})", re.ASCII)
_PUBLIC_KEY = re.compile(r"ed25519:([\w-]{43})", re.ASCII)
_CONTEXT = "dpsurv ledger 1:"


class SigningKey:
    def __init__(self, path: Path) -> None:
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), password=None)
        except OSError as fault:
            raise LedgerUnavailable(
                f"the ledger's signing key {path.name} cannot be read ({fault.strerror}). Every"
                " replica needs the same key file; if it is lost, reconcile with a new key."
            ) from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise LedgerUnavailable(f"{path.name} is not an unencrypted Ed25519 key in PEM form")
        self._key = key
        self.public = "ed25519:" + _encoded(key.public_key().public_bytes_raw())

    @classmethod
    def ensure(cls, path: Path) -> Self:
        """The key at `path`, made first if need be. Call this under the ledger's write lock."""
        if not path.exists():
            pem = Ed25519PrivateKey.generate().private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            # A temporary file is born with mode 600.
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                draft.write(pem)
                draft.flush()
                os.fsync(draft.fileno())
            Path(draft.name).replace(path)
        return cls(path)

    def pin(self, purpose: Literal["receipt", "checkpoint"], seq: int, entry_hash: str) -> str:
        claim = f"{purpose}.{seq}.{_encoded(bytes.fromhex(entry_hash))}"
        return f"{claim}.{_encoded(self._key.sign((_CONTEXT + claim).encode()))}"


class Pin(NamedTuple):
    """A receipt or checkpoint, taken apart but not yet trusted."""

    purpose: str
    seq: int
    hash: str
    text: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _PIN.fullmatch(text.strip())
        if match is None:
            raise Invalid("not a whole receipt or checkpoint: one reads receipt.N.HASH.SIGNATURE")
        return cls(match[1], int(match[2]), _decoded(match[3]).hex(), match[0])

    def signed_by(self, public_keys: Iterable[str]) -> bool:
        claim, _, signature = self.text.rpartition(".")
        for key in public_keys:
            try:
                parse_public_key(key).verify(_decoded(signature), (_CONTEXT + claim).encode())
            except InvalidSignature:
                continue
            return True
        return False


def parse_public_key(text: str) -> Ed25519PublicKey:
    match = _PUBLIC_KEY.fullmatch(text.strip())
    if match is None:
        raise Invalid("not a ledger's public key: one reads ed25519: and 43 more characters")
    return Ed25519PublicKey.from_public_bytes(_decoded(match[1]))


def _encoded(raw: bytes) -> str:
    return urlsafe_b64encode(raw).decode().rstrip("=")


def _decoded(text: str) -> bytes:
    return urlsafe_b64decode(text + "==")
