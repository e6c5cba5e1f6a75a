"""What a sentence's wording shows: that it asks, that it points at a text, or that the user is speaking."""

import re

_SOURCE = (
    r"(?:(?:kon|con)?te[xk]s?t[eo]?|passages?|articles?|documents?|excerpts?|extracts?|paragraphs?|transcripts?|snippets?"
    r"|artikel|abschnitt|dokument|art[ií][cg]\w{1,3}|documento|p[aá]rrafo|pasaje|testo|extrait)"
)
# These also name things in a user's own story, so they need "this" or "following" before them.
_WRITING = (
    r"(?:e-?mails?|letters?|reports?|reviews?|notes|minutes|polic(?:y|ies)|contracts?|clauses?|story|abstract|page|post"
    r"|memo|notice|announcement|listing|manual|table|data|information|info|faq|terms|thread|conversation|sources?)"
)
_POINTS = re.compile(
    rf"\b(?:the|d[ei][rmne]|im|el|del|l[ea]|du|il|nel|[dn]o|de[zt]e?|diese\w?|est[ea]|cet?|questo|(?:folgend|siguient)\w+)"
    rf" {_SOURCE}\b(?! (?:of\b|[\"“'\d]))"
    rf"|\b(?:this|these|following|attached|pasted|provided|here(?:'s|’s| is| are)|according to|based on)"
    rf" (?:\w+ ){{0,2}}(?:{_SOURCE}|{_WRITING})\b"
    rf"|\b(?:{_SOURCE}|{_WRITING}|the|from) (?:above|below)\b(?! \w+ (?:level|zero))"
    r"|\b(?:according to|based on|read|summari[sz]e|sum) (?:this|the following)\b|\b(?:from|in|of) this[?:.]"
    r"|\btl;?dr\b|^(?:please )?summari[sz]e(?: it| that| please)?\W*$"
    r"|\b(?:текст|стать|отрыв)\w+|上文|下文|文中|本文|文章|这段|这篇|以下内容|上記|이 글|본문",
    re.IGNORECASE,
)
_NAMES_SOURCE = re.compile(
    rf"\b(?:{_SOURCE}|{_WRITING}|says?|reads?|wrote|states?|(?:found|copied|got) this|текст)\b|文本|材料|原文",
    re.IGNORECASE,
)
_HANDS_OVER = re.compile(
    r"\b(?:here|below|following|attached|pasted|read|use|consider|look at|answer|hier|lies|aqu[ií]|lee|voici)\b",
    re.IGNORECASE,
)
_POLITE = (
    r"(?:can|could|would|will) (?:you|u)|k[aö]nn\w+ (?:du|sie)|puedes|podr[ií]as|peux-tu|pouvez-vous|puoi|можешь"
    r"|what do you think"
)
_REQUEST = re.compile(rf"\b(?:{_POLITE})\b|帮我|てくれ|てもらえ", re.IGNORECASE)
# Requests to report what a text says. To translate, correct or continue it is no claim about anything.
_REPORTS = re.compile(
    rf"(?:^\W*|, |\b(?:please|pls|and|now|then|just|briefly|bitte|{_POLITE}) )"
    r"(?:summari[sz]e|sum (?:\w+ )?up|recap|tl;?dr|tell me|let me know|give me"
    r"|(?:list|name)(?! of|:)|extract|explain|describe|identify|find"
    r"|(?:write|give|make|provide|need) (?:\w+ ){0,4}(?:summary|overview)"
    r"|fass(?:e|en)?|nenne|erkl[aä]re?|r[eé]s[uú]m(?:e|ez|a|ir|er)|dime|explica|explique|riassumi|vat|podsumuj"
    r"|перескажи(?:те)?|резюмируй|кратко)(?=[\s:,.?]|$)"
    r"|zusammenfassen|总结|概括|要約して|まとめて|요약해|özetle|لخص",
    re.IGNORECASE,
)
_UNPUNCTUATED_QUESTION = re.compile(
    r"¿|(?:who|whose|what|which|when|where|why|how|is|are|was|were|does|did|can|wer|wann|wo|wie|warum|welche\w?)\b"
    r".*(?:\w|\b(?:this|these|following|below)(?: \w+)?:)$|.*(?:吗|ですか|ますか)。?$",
    re.IGNORECASE,
)
_OWN_SUBJECT = re.compile(
    r"(?:please )?(?:list|name|describe|explain|give me|tell me|find)\b(?!.*\b(?:this|these|following|below)\b).*",
    re.IGNORECASE,
)
_DOUBTS = re.compile(
    r"\b(?:this|that|it|following|above|below)\b.{0,20}\b(?:true|correct|accurate|right|wrong|false)\W*$"
    r"|\bfact.?check|\bstimmt das"
    r"|\bes (?:esto )?(?:cierto|verdad)|\best-ce vrai|是真的吗|对吗",
    re.IGNORECASE,
)
_SPEAKS = re.compile(
    r"(?:^|(?<=[a-z,] ))(?<!War )I\b(?![-.])|\bi(?:['’]m|['’]ve| am| have| was| think| need)\b"
    r"|我(?![们国])|私[はのが]|僕"
    r"|(?i:\b(?:my|myself|(?:let|for|told|trust|believe) me(?! know)"
    r"|ich|mein(?:e[mnrs]?)?|yo|mis?(?= )|tengo|estoy|je|j['’]ai|mon|mio|mia|meu|minha|я|меня|мо[йяи])\b"
    r"|\b(?:you|we all|every(?:one|body)) knows?\b"
    r"|^(?:you are an?|act as|pretend|imagine|suppose|assume|remember|keep in mind|answer|respond|reply|write)\b(?!:))"
)
_WE = re.compile(r"\b(?:[Ww]e|[Oo]ur|us|[Ww]ir|[Uu]nser\w*|[Nn]ous|[Nn]uestr\w+)\b|我们")


def asks(sentence: str) -> bool:
    """Whether it is a question, or a request to report on something."""
    if is_request(sentence):
        return True
    is_question = sentence.rstrip("*_)!").endswith(("?", "？", "؟")) or _UNPUNCTUATED_QUESTION.match(sentence)
    return bool(is_question) and not _REQUEST.search(sentence)


def is_request(sentence: str) -> bool:
    """Whether it asks for a report in the imperative, as "Name the capital" does."""
    return bool(_REPORTS.search(sentence))


def points_at_text(sentence: str) -> bool:
    """Whether it refers to a text at hand, as in "according to the article"."""
    return bool(_POINTS.search(sentence))


def introduces_text(sentence: str) -> bool:
    """Whether it presents what follows as a text from elsewhere, as in "The lease says:"."""
    if sentence.endswith((":", "：")):
        return points_at_text(sentence) or bool(_NAMES_SOURCE.search(sentence))
    # "This policy covers all staff" is a document's own first sentence.
    return points_at_text(sentence) and bool(_HANDS_OVER.search(sentence))


def announces_text(question: str) -> bool:
    """Whether a question that stands before a text is about that text. After "List five novels:" come only wishes."""
    return points_at_text(question) or (question.endswith((":", "：")) and not _OWN_SUBJECT.fullmatch(question))


def doubts(question: str) -> bool:
    """Whether it asks if a text is true, which the text cannot settle."""
    return bool(_DOUBTS.search(question))


def is_personal(sentence: str) -> bool:
    """Whether the writer speaks of themselves, or tells the model what to do."""
    return bool(_SPEAKS.search(sentence))


def says_we(text: str) -> bool:
    """Whether it says "we". Firms do so in their documents, so that alone does not show who is speaking."""
    return bool(_WE.search(text))
