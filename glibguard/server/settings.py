"""What the operator decides. Nothing in a request can change it."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from string import ascii_letters, digits

from glibguard.errors import InputError
from glibguard.turn.messages import as_texts

KEY_VARIABLE = "GLIBGUARD_API_KEY"

_HOST_CHARACTERS = frozenset(f"{ascii_letters}{digits}_.-")


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """Who may ask, how much, and what they get to see."""

    #: If set, clients must send it as a bearer token.
    api_key: str | None = field(default=None, repr=False)
    #: With no key, the names that the server answers to besides localhost and IP addresses. "*" is any.
    allowed_hosts: Sequence[str] = ()
    #: For a request, less its images.
    max_body_bytes: int = 2**20
    #: For all the images of a request, as files.
    max_picture_bytes: int = 2**23
    #: For a file that a visitor adds. Unpacked, it may be five times this.
    max_document_bytes: int = 20_000_000
    #: The most tokens of documents for one question. `None` goes by the model's window.
    context_tokens: int | None = None
    #: The longest draft, whatever a client asks for.
    max_tokens: int = 1024
    #: Requests that are waiting or running.
    max_queue: int = 64
    #: Seconds for a whole request: upload, queue, draft, samples and judge.
    deadline: float = 120.0
    #: Show clients per-token energies and the clusters of sampled answers.
    details: bool = False
    #: Put a withheld draft in the `glibguard` field. The reply is still the abstention message.
    reveal: bool = False
    #: Serve every draft, and only count what the policy would have withheld.
    shadow: bool = False
    #: A last paragraph for flagged prose, since many clients show nothing but the text.
    flag_notice: str | None = None
    #: The file in which to record each turn as it was served, and its rating.
    record: str | os.PathLike[str] | None = None
    #: Once that file is this large, no more turns are recorded.
    max_record_bytes: int = 2**28

    def __post_init__(self) -> None:
        optional = () if self.context_tokens is None else ("context_tokens",)
        for name in ("max_body_bytes", "max_document_bytes", "max_tokens", "max_queue", "max_record_bytes", *optional):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
        if not isinstance(self.max_picture_bytes, int) or self.max_picture_bytes < 0:
            raise InputError(f"max_picture_bytes must be a whole number of at least 0, not {self.max_picture_bytes!r}.")
        if not isinstance(self.deadline, int | float) or not 0 < self.deadline < math.inf:
            raise InputError(f"deadline must be a number of seconds above 0, not {self.deadline!r}.")
        if not isinstance(self.record, str | os.PathLike | None):
            raise InputError(f"record must be the path of a file, such as 'turns.jsonl', not {self.record!r}.")
        hosts = self.allowed_hosts
        if not isinstance(hosts, list | tuple) or not all(map(_is_host, hosts)):
            raise InputError(
                f"Allowed hosts must be a list of names with no scheme or port, such as ['guard.lan'], not {hosts!r}."
            )
        if self.flag_notice is not None and not (isinstance(self.flag_notice, str) and self.flag_notice.strip()):
            raise InputError("The flag notice must be some text, such as 'Please verify this answer.'")
        as_texts(self.flag_notice or "", "The flag notice")
        key = self.api_key
        if key is not None and not (isinstance(key, str) and key and all("!" <= letter <= "~" for letter in key)):
            raise InputError("The API key must be printable ASCII with no spaces, and not empty. Choose another.")


def _is_host(name: object) -> bool:
    return name == "*" or (isinstance(name, str) and name != "" and _HOST_CHARACTERS.issuperset(name))
