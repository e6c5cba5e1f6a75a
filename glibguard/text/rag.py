"""Taking apart a prompt in which a framework has put passages and a question together."""

import re

from glibguard.text.pastes import SplitMessage, points_at_text, question_end, split_paste, unmarked_paste

_QUESTION_LABEL = re.compile(
    r"^[ \t#*]*(?:(?:the )?(?:user |original )?(?:question|query)(?: is as follows)?|frage|pregunta|问题)[ *]*[:：]\s*"
    r"|<(?:question|query)>\s*",
    re.IGNORECASE | re.MULTILINE,
)
_NEXT_LABEL = re.compile(r"\n[ \t#*]*[^\W\d][\w ]{1,29}[:：]|\n\n|</")
_LINES = re.IGNORECASE | re.MULTILINE
#: A word for passages. A colon soon after it makes it a `label`.
_CONTEXT_WORD = re.compile(
    r"(?:\b(?:context|passages?|documents?|sources?|kontext|contexto)\b|上下文)(?=(?P<label>[^:：.\n]{0,80}[:：])?)",
    _LINES,
)
_CONTEXT_HEADING = re.compile(r"^[ \t#*]*(?:(?:new|retrieved|relevant) )?context[ *]*:", _LINES)
_POINTS_ON = {"following", "below", "these", "folgende", "folgenden", "siguiente", "siguientes"}
_TAG = re.compile(r"<(context|documents?)>", re.IGNORECASE)
_FENCE = re.compile(r"^-{5,}$", re.MULTILINE)
_EARLIER_ANSWER = re.compile(r"^[^\n:]{0,40}\b(?:existing|original|previous|current) answer[ *]*:", _LINES)
_CLOSING = re.compile(r"(?is)\n[ \t]*(?:(?:\w{1,12} )?answer:|instructions?:.*\b(?:above|context)\b.*)\Z")
_CLOSING_CHARACTERS = 300


def split_message(message: str, *, needs_question: bool = True) -> SplitMessage:
    """The question in a user's message, and its passage if it has one. In an earlier message, one may stand alone."""
    found = _templated(message) or split_paste(message.strip(), needs_question=needs_question)
    return found or SplitMessage(message.strip())


def system_passage(prompt: str) -> str | None:
    """The passage in a system prompt. One that only speaks of context has none."""
    passage = _marked_passage(prompt, in_system=True)
    return None if passage is None else _trimmed(passage)


def _templated(message: str) -> SplitMessage | None:
    """The parts of a message that labels its question or its passages."""
    if label := _question_label(message):
        following = (pattern.search(message, label.end()) for pattern in (_NEXT_LABEL, _EARLIER_ANSWER))
        end = min((found.start() for found in following if found), default=len(message))
        question, around = message[label.end() : end].strip(), message[: label.start()] + message[end:]
        if question:
            passage = _marked_passage(around, in_system=False)
            named = any(word["label"] or around.startswith("\n", word.end()) for word in _CONTEXT_WORD.finditer(around))
            if passage is not None or named or (points_at_text(question) and _trimmed(around)):
                return SplitMessage(question, _trimmed(around if passage is None else passage))
            if parts := unmarked_paste(question, _trimmed(around)):
                return parts
    before, _, after = message.strip().rpartition("\n\n")
    passage = _marked_passage(before, in_system=False)
    # After a question at the top, the last paragraph is still the passage.
    if passage is None or (question_end(message.strip()) and not after.endswith(("?", "？"))):
        return None
    return SplitMessage(after, _trimmed(passage))


def _question_label(message: str) -> re.Match[str] | None:
    """The last label that is the prompt's own. Passages from a list of questions and answers have such labels too."""
    labels = list(_QUESTION_LABEL.finditer(message))
    if frame := _frame(message):
        labels = [label for label in labels if not frame.start <= label.start() < frame.stop] or labels
    headings = list(_CONTEXT_HEADING.finditer(message))
    if labels and headings and labels[0].start() < headings[0].start():
        # A question directly before the last passages is the one asked, whatever labels they hold.
        before = [label for label in labels if label.start() < headings[-1].start()]
        following = _NEXT_LABEL.search(message, before[-1].end())
        if following and not message[following.start() : headings[-1].start()].strip():
            return before[-1]
    return labels[-1] if labels else None


def _frame(text: str) -> slice | None:
    """What stands between tags, or between rules of dashes that the line before them announces as context."""
    if tag := _TAG.search(text):
        # An instruction may name the tags before the passages use them.
        empty = f"{tag[0]}</{tag[1]}>"
        start = text.find(tag[0], tag.end()) if text.startswith(empty, tag.start()) else tag.start()
        end = text.rfind(f"</{tag[1]}>")
        if start >= 0:
            return slice(start + len(tag[0]), end if end > start else len(text))
    fences = list(_FENCE.finditer(text))
    before = text[: fences[0].start()].rstrip().rpartition("\n")[2] if len(fences) > 1 else ""
    # In "Context: Title", the passage has begun, and the rule underlines its title.
    if _CONTEXT_WORD.search(before.rstrip(":：").rpartition(":")[2]):
        # Passages may have rules of their own, so the frame ends at the last one like the first.
        closing = [fence for fence in fences[1:] if fence[0] == fences[0][0]] or fences
        return slice(fences[0].end(), closing[-1].start())
    return None


def _marked_passage(text: str, *, in_system: bool) -> str | None:
    """The passage without the instructions before it, if something marks where it starts."""
    if frame := _frame(text):
        return text[frame]
    if heading := _CONTEXT_HEADING.search(text):
        return text[heading.end() :]
    lines = text.lstrip().split("\n")
    # Further down a user's message, such a line may be part of the passage.
    for number, line in enumerate(lines if in_system else lines[:1]):
        if not (word := _CONTEXT_WORD.search(line)):
            continue
        rest = lines[number + 1 :]
        if in_system and word["label"]:
            return "\n".join([line[word.end("label") :], *rest])
        if in_system and "above" in line.casefold():
            return text
        is_heading = len(line.strip(" \t#*:：")) <= len(word[0]) + len("retrieved ")
        sets_apart = bool(rest) and not rest[0].strip() and not word[0].casefold().startswith("source")
        words = {part.strip(".,:") for part in line.lower().split()}
        points_on = words & _POINTS_ON and (in_system or words & {"answer", "use"})
        if rest and (is_heading or points_on or (in_system and sets_apart)):
            return "\n".join(rest)
    return None


def _trimmed(passage: str) -> str:
    """A passage without what follows it: closing instructions, and the model's earlier answer, which is no support."""
    if earlier := _EARLIER_ANSWER.search(passage):
        passage = passage[: earlier.start()].rstrip().rstrip("-")
    passage = passage.rstrip()
    closing = _CLOSING.search(passage, max(0, len(passage) - _CLOSING_CHARACTERS))
    return passage[: closing.start() if closing else None].strip()
