"""Stream answers from passages, and abstain on what they do not support."""

from glibguard import GhostGuard, GuardedGenerator, TextEvent

PASSAGES = ["The museum opens at 9 am.", "A ticket to the museum costs 12 euros."]


def main(guard: GuardedGenerator) -> None:
    strict = GuardedGenerator(guard.backend, policy=GhostGuard(require_support=True))
    for question in ["What time does the museum open?", "Who founded the museum?"]:
        for event in strict.stream(question, context=PASSAGES, max_new_tokens=24):
            if isinstance(event, TextEvent):
                print(event.text, end="", flush=True)
            else:
                print(f"\n[{event.verdict.action}] {event.verdict.reason}")


if __name__ == "__main__":
    main(GuardedGenerator.from_pretrained())
