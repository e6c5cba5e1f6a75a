"""Random turns about a ferry, in every layout and with every degree of doubt, for property tests."""

import random
from dataclasses import dataclass

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from readers import scripted_verifier
from scripted import scripted_guard, written

from glibguard import GhostGuard, Trace
from glibguard.turn.generation import Generation

ASKED = "Tell me about the ferry."
SOUND = ["The ferry sails daily.", "It carries bicycles.", "Tickets are sold on board.", "Its master is Ada Lind."]
WRONG = "Captain Zorblax commands it."
PASSAGES = [" ".join(SOUND), "It was built in 1998 by J. Holm. It covers: theft. It is blue."]
#: The surprisal of the words in doubt, from what a few samples settle to what is hopeless.
DOUBT = {"Zorblax": 9.0, "Quill": 2.2, "Oslo": 1.6, "1912": 2.6, "Bergen": 3.2, "Narvik": 0.8}
#: What the verifier is unsure of, so that some risk lies between any two thresholds.
SCRIPT = {
    "doubts": {"It calls at Oslo.": -1.0, "It is in Narvik.": 0.0, "People like Bergen.": 1.0},
    "denials": {"It is red.": "It is blue."},
}
SENTENCES = [
    *SOUND * 3,
    *(WRONG, "Its cook is Ed Quill.", "It calls at Oslo.", "It sank in 1912.", "People like Bergen.", "It is red."),
    *("It is in Narvik.", "It was built in 1998 by J. Holm.", "I hope this helps!", "No.", "Yes.", "I don't know."),
    *("Is it red?", "The seats come to 12 + 30 = 44.", "It carries bicycles. [1]", "It carries\nbicycles."),
    "It carries bicycles. (see passage 2)",
]
BLOCKS = [
    *["{0}", "{0} {1}", "{0} {1} {2}"] * 3,
    *("- {0}\n- {1} {2}", "1. {0}\n2. {1}\n3. {2}", "> {0} {1}", "## Meet Zorblax", "# The ferry", "**Total: $1912**"),
    *("It covers:\n- theft\n- {0} {1}", "It was sunk in Oslo:", "Here is the list:", "```python\nQuill = 1\n```"),
    *("| Boat | Port |\n|---|---|\n| Selma | Oslo |\n| Ada | {0} |", "```\n{0} {1}\n```"),
    '```json\n{{"about": "{0} {1}", "cook": "Quill"}}\n```',
]
QUESTIONS = [*[ASKED] * 4, "Who commands the ferry?", "When did it sink?", "Is the ferry red?", "What is the ferry?"]
POLICIES = [
    *[{}] * 6,
    *({"flag_above": None}, {"abstain_on_asides": True}, {"require_support": True}, {"abstain_above": None}),
    *({"branch": False}, {"max_samples": 0}, {"min_samples": 2}),
]


def seeded(examples):
    """The settings of a property test that runs the same examples every time."""
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=(Phase.explicit, Phase.generate),
        suppress_health_check=[HealthCheck.too_slow],
    )


@dataclass(frozen=True)
class RandomTurn:
    """A question, and what a scripted model writes for it."""

    question: str
    reply: str
    context: list | None
    samples: list
    has_logprobs: bool
    #: It decides what each branch says.
    seed: int

    def guard(self, **policy):
        draft = written(self.reply, DOUBT)

        def branches(request, fork, number):
            same = "".join(draft.trace.tokens[fork.at : fork.at + fork.max_new_tokens])
            chance = random.Random(f"{self.seed} {fork.at} {number}")
            return chance.choice([same, same, " Narvik.", " Tromsø.", " 1998.", " a"])

        if not self.has_logprobs:
            policy = {**policy, "max_samples": policy.get("max_samples") or 3}
        guard = scripted_guard(
            draft if self.has_logprobs else Generation(self.reply, Trace(tokens=draft.trace.tokens)),
            self.samples,
            branches=branches,
            monitored=True,
            verifier=scripted_verifier(**SCRIPT),
            policy=GhostGuard(**policy),
        )
        if not self.has_logprobs:
            guard.backend.identity["signals"] = ""
        return guard

    def verdict(self, **policy):
        return self.guard(**policy).ask(self.question, context=self.context, whole_draft=True)


def random_turn(seed):
    rng = random.Random(seed)
    blocks = [rng.choice(BLOCKS).format(*rng.choices(SENTENCES, k=3)) for _ in range(rng.randint(1, 6))]
    opening = rng.choice(["", "", "", "", " ", f"<think>{WRONG} Hmm.</think>\n"])
    reply = opening + rng.choice(["\n", "\n\n"]).join(blocks)
    samples = rng.choices([reply] * 10 + SENTENCES, k=3)
    return RandomTurn(rng.choice(QUESTIONS), reply, rng.choice([None, PASSAGES]), samples, rng.random() > 0.15, seed)


TURNS = st.integers(0, 2**32).map(random_turn)
