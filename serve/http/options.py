"""What `maf-serve` takes."""

import ipaddress
import os
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UsageError
from ...core.options import Options, option
from ...imagery.options import ImageryOptions
from ...runtime.options import RuntimeOptions

TOKEN_VARIABLE = "MAF_TOKEN"


@dataclass(frozen=True)
class Limits(Options):
    SECTION = "Limits"
    max_body: int = option(64, "A larger request gets 413.", metavar="MIB", within=(1, 1024))
    max_batch: int = option(256, "A request of more images gets 413.", metavar="N", within=(1, 65_536))
    max_queue: int = option(1024, "Past this many waiting images, a request gets 503.", metavar="N", within=(1, 10**6))

    @property
    def body_bytes(self) -> int:
        return self.max_body << 20

    @property
    def bytes_at_once(self) -> int:
        """Of all the bodies that are being read or worked on."""
        return 4 * self.body_bytes

    @property
    def images_a_request(self) -> int:
        return min(self.max_batch, self.max_queue)


@dataclass(frozen=True)
class ServeOptions(Options):
    host: str = option("127.0.0.1", "The address to listen on. Any but this machine's own needs a token.")
    port: int = option(8000, "0 takes a free one.", within=(0, 65_535))
    token_file: Path | None = option(
        None, f"Holds the token that callers must send.  [default: ${TOKEN_VARIABLE}]", metavar="FILE"
    )
    no_token: bool = option(False, "Answer anyone who can reach --host.")
    limits: Limits = field(default_factory=Limits)
    imagery: ImageryOptions = field(default_factory=ImageryOptions)
    runtime: RuntimeOptions = field(default_factory=RuntimeOptions)

    def token(self) -> str | None:
        """It is no option itself, since every user of a machine can read a command line."""
        source = self.token_file or f"${TOKEN_VARIABLE}"
        text = self.token_file.read_text("utf-8-sig", "replace") if self.token_file else os.environ.get(TOKEN_VARIABLE)
        if text is None:
            if not (self.no_token or _is_loopback(self.host)):
                raise UsageError(
                    f"Other machines can reach --host {self.host}, so it needs a token: set ${TOKEN_VARIABLE}, or give "
                    "--token-file. To answer anyone, pass --no-token."
                )
            return None
        if self.no_token:
            raise UsageError(f"--no-token is given, and so is a token in {source}. Keep one of them.")
        token = text.strip()
        if len(token.split()) != 1 or not (token.isascii() and token.isprintable()):
            raise UsageError(f"The token in {source} must be one word of ASCII. openssl rand -hex 32 makes one.")
        return token


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
