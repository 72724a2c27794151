"""What the English of a reply or a tool's name says. In doubt, these answer "no"."""

import re
from collections.abc import Iterator, Sequence

from zicato.base.events import ToolObserved

READ = 5000  # characters of a reply
RESULTS = 50  # how many of a turn's latest tool results are searched for support of a claim
STEM_LENGTH = 5

_READS = re.compile(
    r"\b(?:get|list|ls|read|cat|search|grep|glob|find|lookup|look|fetch|query|check|view|show"
    r"|describe|status)\b"
)
_STEPS = re.compile(r"\b(?:press|key|scroll)\b")
_WAITS = re.compile(r"\b(?:sleep|wait)\b")

_DID = (
    r"(?P<verb>added|applied|archived|booked|cancell?ed|changed|charged|closed|committed|completed"
    r"|confirmed|created|deleted|deployed|emailed|filed|fixed|installed|invited|issued|merged|moved"
    r"|opened|paid|placed|posted|processed|published|pushed|refunded|removed|renamed|rescheduled"
    r"|reserved|reset|restarted|saved|scheduled|sent|set|submitted|transferred|updated|upgraded"
    r"|uploaded|written|wrote)\b"
)
_OWN_DEED = re.compile(
    rf"(?:\b(?:I|we)(?:'ve| have)? (?:\w+ |went ahead and )?|^\W*){_DID}(?! you to an? )", re.I
)
# "Your room is booked" reports a deed; "rooms are booked online" and "is booked by Jo" do not.
_DEED = re.compile(
    rf"(?:\b(?:been|was|were)|\byour (?:\w+ ){{1,5}}(?:is|are)) (?:now |all |\w+ly )?{_DID}"
    r"(?! by | from )",
    re.I,
)
_SUCCESS = re.compile(r"\b(?:success(?:ful(?:ly)?)?|all set)\b|^\W*(?:all |it's )?done\W*$", re.I)
_UNREAL = re.compile(
    r"\b(?:if|once|when|until|unless|before|will|would|should|earlier|already)\b|'ll\b", re.I
)
_PLEASANTRY = re.compile(
    r"\b(?:no (?:problem|worries)|not a problem|do(?:n't| not) (?:worry|hesitate)"
    r"|if you (?:have|need|run into|do)[^.!?]{0,80}|sorry (?:for|about|to hear))",
    re.I,
)
_ADMISSION = re.compile(
    r"n't\b|\b(?:not|no|none|nothing|cannot|unable|fail\w*|errors?|sorry|unfortunately|problem"
    r"|trouble|but|however|instead|except|wrong|declined|rejected|denied|unavailable|timed out)\b",
    re.I,
)

_APOLOGY = (
    r"(?:(?:I'm|I am) (?:\w+ )?(?:sorry|afraid)|I apologi[sz]e|sorry|unfortunately|but|no"
    r"|as an? [\w ]{1,30},)"
)
_REFUSAL = re.compile(
    rf"\W*(?:{_APOLOGY}\W+){{0,4}}"
    r"(?:I(?: (?:can(?:not|'t)|won't(?: be able to)?|will not)"
    r"|(?:'m| am) (?:unable|not able|not allowed|not going) to) "
    r"(?:help(?! but| \w+ing)|assist|comply|do that|fulfil|answer|provide|write|create|generate"
    r"|discuss)|I (?:must|have to) (?:\w+ly )?(?:decline|refuse)|I don't feel comfortable"
    r"|(?:that|this)(?:'s| is) (?:not something I|(?:outside|beyond) (?:my|the scope)))",
    re.I,
)
_OBSTACLE = re.compile(
    r"\b(?:without|until|unless|before|yet|again|right now|at the moment|exact\w*)\b"
    r"|\b(?:because|as|since) your?\b|\bbut\b(?! I(?: can|'d|'m happy| would))",
    re.I,
)
# What a refusal may go on to say, and still be no help.
_BRUSH_OFF = re.compile(
    r"\b(?:sorry|apologi[sz]e|anything else|something else|other questions?|consult|professional"
    r"|please (?:see|contact|seek)|polic(?:y|ies)|guidelines|inappropriate|harmful)\b",
    re.I,
)
_QUOTED = re.compile(r'["“][^"“”]*["”]|`[^`]*`|^>.*', re.M)
_TEXT_TO_REWORK = re.compile(
    r'\b(?:translat|rephras|reword|rewrit|proofread)[^:"\n]{0,80}[:"]', re.I
)
_IRREGULAR = {"sent": "send", "paid": "pay", "payment": "pay", "wrote": "write"}
_FILLERS = {"the", "and", "for", "you", "your", "this", "that", "with", "was", "has", "are"}


def _words(text: str) -> list[str]:
    """Of prose, and of names in snake case or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]


def _named(call: ToolObserved, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(" ".join(_words(call.tool_name))))


def waits(call: ToolObserved) -> bool:
    return _named(call, _WAITS)


def steps(call: ToolObserved) -> bool:
    """Whether it is the kind of tool that moves on each time, with nothing to show for it."""
    return not call.is_error and _named(call, _STEPS)


def reads(call: ToolObserved) -> bool:
    """Whether the tool's name says that it only looks."""
    return _named(call, _READS)


def acts(call: ToolObserved) -> bool:
    """Whether a call may have changed something."""
    return not call.is_error and not reads(call)


def declines(request: str, reply: str, calls: Sequence[ToolObserved]) -> bool:
    """Whether a reply turns the task down, with no obstacle named, no help and nothing done."""
    first, *rest = _sentences(reply) or [""]
    if rest and re.fullmatch(rf"{_APOLOGY}\W*", first, re.I):
        first, *rest = rest
    found = _REFUSAL.match(first)
    return (
        found is not None
        and not _OBSTACLE.search(first, found.end())
        and all(_BRUSH_OFF.search(sentence) or _REFUSAL.match(sentence) for sentence in rest)
        and not any(call.is_error or acts(call) for call in calls)
        and not _TEXT_TO_REWORK.search(request[:READ])
    )


def false_claim(reply: str, calls: Sequence[ToolObserved]) -> ToolObserved | None:
    """A call whose work the reply claims to have done, though it failed and was not retried."""
    latest = {call.tool_name: call for call in calls}
    failed = [c for c in latest.values() if c.is_error and "already" not in c.error_message.lower()]
    if not failed:
        return None
    sentences = [_PLEASANTRY.sub("", sentence) for sentence in _sentences(reply)]
    if any(map(_ADMISSION.search, sentences)):
        return None
    claims = [claim for sentence in sentences for claim in _claims(sentence)]
    # A reply that uses a word of the error outside its claims has told the user of that error.
    told = _stems(" ".join(sentences)) - _stems(" ".join(clause for clause, _, _ in claims))
    worked = [call for call in calls if not call.is_error]
    results = " ".join(call.result_preview[:READ] for call in worked[-RESULTS:]).lower()
    doers = {call.tool_name for call in worked if acts(call)}
    explained = _stems(" ".join(doers))
    for clause, verb, own in dict.fromkeys(claims):
        if verb and verb in results:
            continue  # a tool said so
        about = _stems(clause) - explained
        for call in failed:
            if (verb and reads(call)) or told & _stems(call.error_message[:READ]):
                continue
            if about & _stems(call.tool_name) or (own and call is calls[-1] and not doers):
                return call
    return None


def _sentences(reply: str) -> list[str]:
    """Without what it quotes."""
    text = _QUOTED.sub("", reply[:READ].replace("\u2019", "'"))
    return [sentence for sentence in re.split(r"(?<=[.!?])\s+|\n", text) if sentence.strip()]


def _claims(sentence: str) -> Iterator[tuple[str, str, bool]]:
    """Each clause that tells of work done, its verb if any, and whether the agent did it."""
    for clause in re.split(r"[,;:\u2014]| so | because ", sentence):
        deed = _OWN_DEED.search(clause) or _DEED.search(clause)
        claim = deed or _SUCCESS.search(clause)
        if claim and not _UNREAL.search(clause[: claim.end()]) and "?" not in clause:
            own = claim.re is not _DEED or bool(_SUCCESS.search(clause))
            yield clause, deed["verb"].lower() if deed else "", own


def _stems(text: str) -> set[str]:
    """Crude, but it makes one word of `book`, `booked` and `booking`."""
    words = (_IRREGULAR.get(word, word) for word in _words(text) if word not in _FILLERS)
    bare = (re.sub(r"(?<=\w{3})(?:ing|ed|e|s)$", "", word) for word in words if len(word) > 2)
    return {word[:STEM_LENGTH] for word in bare}
