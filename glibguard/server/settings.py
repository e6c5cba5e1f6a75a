"""What the operator decides. Nothing in a request can change it."""

import math
from dataclasses import dataclass, field

from glibguard.errors import InputError

KEY_VARIABLE = "GLIBGUARD_API_KEY"


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """Who may ask, how much, and what they get to see."""

    #: If set, clients must send it as a bearer token.
    api_key: str | None = field(default=None, repr=False)
    max_body_bytes: int = 2**20
    #: The most that a client may ask for as `max_tokens`.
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

    def __post_init__(self) -> None:
        for name in ("max_body_bytes", "max_tokens", "max_queue"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
        if not isinstance(self.deadline, int | float) or not 0 < self.deadline < math.inf:
            raise InputError(f"deadline must be a number of seconds above 0, not {self.deadline!r}.")
        key = self.api_key
        if key is not None and not (isinstance(key, str) and key and all("!" <= letter <= "~" for letter in key)):
            raise InputError("The API key must be printable ASCII with no spaces, and not empty. Choose another.")
