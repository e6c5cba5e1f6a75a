"""Images in prompts: their forms and limits, how they are checked, and that their bytes are written nowhere."""

import base64
import io
import json
import sys
from dataclasses import dataclass, replace

import pytest
from PIL import Image
from readers import scripted_verifier
from scripted import Literal, scripted_guard, written
from vision_models import asking, data_url, png, random_image

from glibguard import GhostGuard, InputError, Verifier
from glibguard.backends.seeds import sample_seed
from glibguard.errors import BackendError
from glibguard.turn import images
from glibguard.turn.conversation import Intent
from glibguard.turn.images import ImageFile
from glibguard.turn.messages import as_messages, images_in, in_parts, parts_of
from glibguard.turn.request import Request
from glibguard.verdict import Action, Basis, Cause

CHART, OTHER = ImageFile.of(png(random_image(0))), ImageFile.of(png(random_image(1)))
QUESTION = "How many stores are in Oslo?"
ANSWER = "There are 40 stores in Oslo."


def shown(guard):
    return guard.backend.batches[-1][0].messages


def test_every_form_of_an_image_gives_the_same_pixels(tmp_path):
    (path := tmp_path / "chart.png").write_bytes(png(image := random_image()))
    parts = [
        {"type": "image_url", "image_url": {"url": data_url(image), "detail": "low"}},
        {"type": "input_image", "image_url": data_url(image)},
        {"type": "image", "url": data_url(image)},
        {"type": "image", "path": str(path)},
        *({"type": "image", "image": source} for source in (image, path, str(path), png(image))),
    ]
    found = images_in(as_messages([{"role": "user", "content": parts}]))
    assert [one.image().tobytes() for one in found] == [image.tobytes()] * 8
    path.write_bytes(png(random_image(1)))
    with pytest.raises(InputError, match="changed"):
        found[3].image()


def test_an_image_is_upright_on_white_and_in_eight_bits():
    exif = Image.Exif()
    exif[0x0112] = 6
    random_image(size=(24, 16)).save(photo := io.BytesIO(), "JPEG", exif=exif)
    assert ImageFile.of(photo.getvalue()).image().size == (16, 24)
    assert ImageFile.of(png(Image.new("RGBA", (2, 2)))).image().getpixel((0, 0)) == (255, 255, 255)
    assert ImageFile.of(png(Image.new("I;16", (2, 2), 257 * 100))).image().getpixel((0, 0)) == (100, 100, 100)


def test_images_keep_their_places_when_the_guard_writes_round_them():
    guard = scripted_guard("Yes.", verifier=Verifier(Literal()))
    withheld = {"role": "assistant", "content": guard.policy.abstention_message}
    chat = [*asking("Is", CHART, "red?"), withheld, *asking(OTHER, "And this?")]
    verdict = guard.ask(chat, context="A passage.", choices=["Yes", "No"])
    assert parts_of(shown(guard)[0]) == [
        *("Earlier, I asked: Is", CHART, "\nred?\n\nNow: A passage.\n\n"),
        *(OTHER, "And this?\nChoose one of: Yes, No."),
    ]
    asked = verdict.request.messages
    assert as_messages(asked) == asked == as_messages(json.loads(json.dumps(list(map(in_parts, asked)))))


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        (asking("What?", random_image()) * 17, "over 16 images"),
        ([{"role": "user", "content": [{"type": "image", "url": "http://127.0.0.1/a.png"}]}], "fetches no URL"),
        ([{"role": "user", "content": [{"type": "image"}]}], "holds no image"),
        ([{"role": "user", "content": [{"type": "image", "image": "missing.png"}]}], "no image at"),
        ([{"role": "user", "content": [{"type": "image", "image": "QUJD" * 999}]}], "no image by that name"),
        ([{"role": "user", "content": [{"type": "image", "image": "data:image/png;base64,é"}]}], "base64"),
        ([{"role": "user", "content": "What?", "images": ["chart.png"]}], "in 'content'"),
        ([{"role": "user", "content": "What?", "pictures": ["chart.png"]}], "in 'content'"),
        ([{**asking(CHART)[0], "role": "system"}, *asking("What?")], "a user's or a tool's"),
        (asking(b"<svg/>"), "PNG, JPEG"),
        (asking(3), "cannot be int"),
    ],
)
def test_a_bad_image_is_refused(prompt, cause):
    with pytest.raises(InputError, match=cause):
        as_messages(prompt)


def test_the_limits_count_bytes_and_all_pixels(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 24 * 16 * 2 - 1)
    as_messages(asking(CHART))
    with pytest.raises(InputError, match="pixels"):
        as_messages(asking(CHART, OTHER))
    monkeypatch.setattr(images, "MAX_IMAGE_BYTES", 100)
    with pytest.raises(InputError, match="100 bytes"):
        ImageFile.of(png(random_image()))


def test_without_pillow_an_image_names_the_extra(monkeypatch):
    url = data_url(random_image())
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(InputError, match=r"glibguard\[pictures\]"):
        ImageFile.of(url)


def test_seeds_follow_the_image():
    first, again, other = (sample_seed(Request.build(asking(one, "What?")), 0) for one in (CHART, CHART, OTHER))
    assert first == again != other


def test_a_verdict_and_a_trace_show_no_bytes(monkeypatch):
    from glibguard.runtime import tracing

    verdict = scripted_guard("Four.").ask(asking(CHART, "How many?"))
    monkeypatch.setenv(tracing.CONTENT_VARIABLE, "true")
    traced = json.loads(dict(tracing._content(verdict))["gen_ai.input.messages"])
    assert traced[0]["parts"] == [{"type": "image", "sha256": CHART.sha256}, {"type": "text", "content": "How many?"}]
    text = json.dumps(verdict.to_dict(reveal=True)) + repr(verdict.request)
    assert "PNG" not in text
    assert base64.b64encode(CHART.source).decode()[:8] not in text


class Says:
    """A triage that finds one intent in all words."""

    def __init__(self, intent):
        self.intent = intent

    def needs_check(self, turn):
        return self.intent not in (Intent.CHAT, Intent.INVENT)

    def classify(self, turn):
        return replace(turn, intent=self.intent)

    def is_small_talk(self, sentence):
        return sentence.startswith("Thanks")


@pytest.mark.parametrize("intent", Intent)
def test_only_fiction_about_an_image_goes_unchecked(intent):
    guard = scripted_guard(
        written("It shows a sleeping cat.", 6.0),
        triage=Says(intent),
        verifier=scripted_verifier(remarks=("Thanks for sharing!",)),
    )
    worded, bare = guard.ask(asking(CHART, "Do it.")), guard.ask(asking(CHART))
    assert (worded.cause is Cause.NOTHING_TO_CHECK) == (intent is Intent.INVENT)
    assert bare.action is Action.ABSTAIN


@pytest.mark.parametrize(
    ("intent", "reply", "checked"),
    [
        (Intent.CHAT, "Thanks for sharing!", False),
        (Intent.CHAT, "Thanks for sharing! It shows 40 stores in Oslo.", True),
        (Intent.INVENT, "Old Tom slept on. He dreamt of 40 mice. Then he woke.", False),
        (Intent.INVENT, '{"stores": 40}', True),
        (Intent.INVENT, 'Here it is:\n```json\n{"stores": 40}\n```', True),
    ],
)
def test_the_reply_shows_whether_small_talk_or_code_reports_on_an_image(intent, reply, checked):
    guard = scripted_guard(
        written(reply, {"40": 12.0}), triage=Says(intent), verifier=scripted_verifier(remarks=("Thanks for sharing!",))
    )
    *texts, last = guard.stream(asking(CHART, "Do it."))
    assert (last.verdict.cause is not Cause.NOTHING_TO_CHECK) == checked
    assert "".join(event.text for event in texts) == last.verdict.text


@dataclass
class Finds:
    """A classifier with one answer: supported, unsupported, contradicted."""

    scores: tuple

    def probabilities(self, pairs):
        return [self.scores] * len(pairs)


def test_a_passage_cannot_vouch_for_what_an_image_shows():
    guard = scripted_guard(written(ANSWER, 6.0), ["There are 7 stores."], verifier=Verifier(Literal()))
    assert guard.ask(QUESTION, context=ANSWER).action is not Action.ABSTAIN
    alone, beside = (guard.ask(asking(CHART, QUESTION), context=context) for context in (None, ANSWER))
    assert (beside.action, beside.risk, beside.usage.samples) == (Action.ABSTAIN, alone.risk, alone.usage.samples)


def test_passages_leave_to_the_image_what_they_omit_and_withhold_what_they_contradict():
    def ask(scores, context, surprisal=0.0, sample=ANSWER, **settings):
        guard = scripted_guard(written(ANSWER, surprisal), [sample], verifier=Verifier(Finds(scores)), **settings)
        return guard.ask(asking(CHART, QUESTION), context=context)

    silent = ask((0, 1, 0), "We sell tea.")
    assert (silent.action, silent.claims[0].basis) == (Action.ANSWER, Basis.MEMORY)
    assert ask((0, 1, 0), "We sell tea.", 6.0, "There are 7 stores.").action is Action.ABSTAIN
    assert ask((0, 1, 0), "We sell tea.", policy=GhostGuard(require_support=True)).action is Action.ABSTAIN
    assert ask((0, 0, 1), "There are 12 stores in Oslo.").action is Action.ABSTAIN


def test_the_verifier_alone_cannot_pass_a_claim_about_an_image():
    with pytest.raises(BackendError, match="sees an image"):
        Verifier(Literal()).check(asking(CHART, QUESTION), ANSWER, ANSWER)
