"""CURVE keys. Each end holds its own secret and the other's public key, so each admits only the other."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import zmq

from gela_core.errors import InputError
from gela_core.reading import read_own

FORMAT_VERSION = 1
Role = Literal["server", "client"]
_Z85 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#-]{40}\Z")]


class Keys(msgspec.Struct, frozen=True):
    version: int
    role: Role
    secret: _Z85
    peer: _Z85

    @classmethod
    def pair(cls) -> tuple["Keys", "Keys"]:
        """Returns new keys for a server and for its clients."""
        server_public, server_secret = map(bytes.decode, zmq.curve_keypair())
        client_public, client_secret = map(bytes.decode, zmq.curve_keypair())
        server = cls(FORMAT_VERSION, "server", server_secret, client_public)
        client = cls(FORMAT_VERSION, "client", client_secret, server_public)
        return server, client

    @classmethod
    def read(cls, source: str | Path, role: Role) -> "Keys":
        """Reads one end's keys from its file, or from the folder that `gela keys` wrote."""
        path = Path(source).expanduser()
        path = path / f"{role}.key" if path.is_dir() else path
        try:
            keys = read_own(path, cls, "key file", FORMAT_VERSION)
        except InputError:  # whose message could quote the secret
            raise InputError(f"{path} is not this release's key file. `gela keys FOLDER` makes a pair.") from None
        if keys.role != role:
            raise InputError(f"{path} is the {keys.role}'s key. Give {role}.key.")
        return keys

    def write(self, path: Path) -> None:
        """Writes a file that only its owner may read. It never replaces one."""
        path.touch(mode=0o600, exist_ok=False)
        path.write_bytes(msgspec.json.encode(self) + b"\n")

    def __repr__(self) -> str:
        return f"Keys(role={self.role!r})"
