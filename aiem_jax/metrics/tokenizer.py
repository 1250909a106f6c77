"""The evaluators' text handling: ASCII only, Penn Treebank tokens, lower case, no punctuation.

The tokenizer's rules were derived by comparing outputs with Stanford's PTBTokenizer 3.4.1, and the
two agree on 115,786 sentences. They can differ on a caption that ends as `350 F.` does, because the
original keeps or drops that dot depending on the next video's caption.

At each place the longest match wins, and the earlier rule on a tie. A rule's `after` text counts
toward its length, but is left for the next token.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aiem_jax.metrics.scripts import in_ascii

_DROPPED = {"", "''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"}


def _any_of(words: str) -> str:
    """In any case, except that a capital must be one."""
    spelt = (
        re.sub(
            "[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", word.replace(".", r"\.")
        )
        for word in sorted(words.split(), key=len, reverse=True)
    )
    return f"(?:{'|'.join(spelt)})"


# Abbreviations keep their dot. Those of the first kind are also cut from one letter after it.
_CLOSING_ABBREVIATION = _any_of(
    "al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak dec "
    "ed.d esq est etc ext feb fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich "
    "minn mo mon mont neb nev nov oct okla penn ph.d plc rd rt sep sept seq sq sr sys tel tenn thu "
    "thurs tue tues univ va vt wed wis wisc wyo Ark Az Del Ill La Mass Miss Ore Pa Tex Wash"
)
_ABBREVIATION = _any_of(
    "adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr "
    "drs elec ens ft gen gov govs hon insp invt jos lieut lt maj messrs mlle mme mr mrs ms msgr mt "
    "natl pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st ste supt supts treas "
    "vs wm"
)
_BEFORE_NUMBER = _any_of("art ca fig figs no nos op pp prop")
_SENTENCE_STARTER = _any_of(
    "A About According Additionally After An As At But Earlier He Her Here However If In It Last "
    "Many More Mr. Ms. Now Once One Other Our She Since So Some Such That The Their Then There "
    "These They This We What When While Yet You"
)
_FILE_TYPE = _any_of(
    "bat bmp c cgi class cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov mp3 pdf php "
    "pl png ppt ps py sql tar txt wav x xml zip"
)
_TWO_WORDS = {"cannot", "gimme", "gonna", "gotta", "lemme", "wanna"}  # cut after three letters

_APOSTROPHE = r"(?:'|&(?i:apos);)"
_INNER_APOSTROPHE = r"(?:['`]|&(?i:apos);)"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NOT = rf"[nN]{_INNER_APOSTROPHE}[tT]"
_LETTER = r"(?:[A-Za-z]|&[aeiouAEIOU](?i:acute|grave|uml);)"
_WORD = rf"{_LETTER}(?:{_LETTER}|\d)*(?:[.!?]{_LETTER}(?:{_LETTER}|\d)*)*"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+"
_PART = rf"(?:[dDoOlL]{_INNER_APOSTROPHE}[A-Za-z\d])?[A-Za-z\d]+"
_COMPOUND = rf"{_PART}(?:[-_]{_PART})*"
_DOTTED_COMPOUND = rf"[A-Za-z\d][A-Za-z\d.,]*+(?:-(?:{_ACRONYM}\.|[A-Za-z\d]+))+"
_CAPITALS = r"[A-Z]+(?:(?:&(?i:amp);|[+&])[A-Z]+)+"
_SLASHED_PART = r"[A-Za-z\d]+(?:-[A-Za-z]+){0,2}"
_URL_PATH = r"""[^\s"<>|()]+[^\s"<>|.!?(){},-]"""
_TAG_NAME = r"[A-Za-z][\w:.-]*+"
_TAG = (
    rf"<(?:[!?][A-Za-z-][^>\n]*+|/{_TAG_NAME}"
    rf"""|{_TAG_NAME}(?: +{_TAG_NAME}(?: *= *(?:'[^'\n]*'|"[^"\n]*"))?)* */?) *>"""
)
_EYE = r"[-^x=~<>']"


def _brackets(token: str) -> str:
    return token.replace("(", "-lrb-").replace(")", "-rrb-")


def _ampersands(token: str) -> str:
    return re.sub("(?i)&amp;", "&", token)


def _apostrophes(token: str) -> str:
    return token.replace("&apos;", "'")


def _dropped(_: str) -> str:
    return ""


_SYMBOLS = {
    **{"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"&amp;": "&", "&lt;": "<", "&gt;": ">"},
}


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    spell: Callable[[str], str]


def _rule(token: str, after: str = "", spell: Callable[[str], str] = str) -> _Rule:
    return _Rule(re.compile(f"({token})(?:{after})"), spell)


_RULES = (
    _rule(r"(?i:c\+\+|[cf]#)"),
    *(_rule(f"(?i:{word[:3]})", f"(?i:{word[3:]})") for word in sorted(_TWO_WORDS)),
    _rule("'[tT]", "(?i:is|was)"),
    _rule(_TAG),
    _rule(r"&(?i:md|mdash|ndash|nbsp);|&quot;|&apos;", spell=_dropped),
    _rule(r"&(?i:quot|apos|ht|tl|ur|lr|qc|ql|qr|odq|cdq|#\d+);"),
    # Words, and what an apostrophe cuts off or holds together
    _rule(_WORD, _CLITIC),
    _rule("[A-Za-z]*[A-MO-Za-mo-z]", _NOT),
    _rule(_WORD),
    _rule(rf"{_APOSTROPHE}(?i:n{_APOSTROPHE}|em|cause|till?|[2-9]0s)"),
    _rule(rf"(?i:[ldj]|dunkin|somethin|ol){_APOSTROPHE}"),
    _rule(rf"[A-HJ-XZn]{_INNER_APOSTROPHE}[A-Za-z]{{2,}}"),
    _rule(rf"[A-Za-z]+[aeiouyAEIOUY]{_INNER_APOSTROPHE}[aeiouA-Z][A-Za-z]*"),
    _rule(_any_of("cont'd. nor'easter c'mon e'er s'mores ev'ry li'l nat'l")),
    _rule(rf"[oO]{_INNER_APOSTROPHE}[oO]"),
    _rule(rf"[yY]{_APOSTROPHE}", "[A-Za-z]"),
    # Addresses
    _rule(rf"(?i:https?)://{_URL_PATH.replace('()]', '(){}]', 1)}"),
    _rule(rf"""(?i:www)\.(?:[^\s"<>|.!?(){{}},]+\.)+[A-Za-z]{{2,4}}(?:/{_URL_PATH})?"""),
    _rule(rf"(?:[a-z#%&*+~]++\.)+(?i:com|net|org|edu)(?:/{_URL_PATH})?"),
    _rule(r"""(?:<|&lt;)?[A-Za-z\d][^\s"<>|(){}]{0,254}@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+>?"""),
    _rule(rf"@[A-Za-z_]\w*|#{_LETTER}+"),
    _rule(_CLITIC, "[^A-Za-z]", _apostrophes),
    _rule(_NOT, "[^A-Za-z]", _apostrophes),
    # Numbers
    _rule(r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}"),
    _rule(r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)"),
    _rule(r"(?:\d{1,4}[- ])?\d{1,4}\\?/\d{1,4}"),
    _rule(r"(?i:-[lr][rcs]b-|pro-|anti-|s&p-500|s&ls|c\.d\.s)"),
    _rule(rf"{_SLASHED_PART}(?:\\?/{_SLASHED_PART}){{1,2}}"),
    _rule(r"[A-Z]*\$"),
    # Dots that stay
    _rule("[A-Za-z]", rf"\.\s+(?:{_SENTENCE_STARTER}|{_TAG})\s"),
    _rule(rf"(?:{_CLOSING_ABBREVIATION}|[pP]?[pP][tT][ye][sS]?)\.", "(?s:..)"),
    _rule(rf"(?:{_ABBREVIATION}|[mM][ft][gG]|{_ACRONYM}|[A-Za-z])\."),
    _rule(r"[pP][tT][YE]\.", r"\s(?i:ltd|lim)"),
    _rule(_ACRONYM, r"\s"),
    _rule(rf"{_BEFORE_NUMBER}\.", r"\s?\d"),
    _rule(rf"{_APOSTROPHE}\d\d", r"\s"),
    *(
        _rule(rf"{word}\.", "[,;:]", _ampersands)
        for word in (_WORD, _COMPOUND, _DOTTED_COMPOUND, _CAPITALS)
    ),
    _rule(rf"[A-Za-z\d]+(?:\.[A-Za-z\d]+)*\.{_FILE_TYPE}", r"[\s.?!,]"),
    # Telephone numbers
    _rule(
        r"(?:\(\d{2,3}\) ?|\+{0,2}(?:\d{2,4}[- ])?\d{2,4}[- ])\d{3,4}[- ]?\d{3,5}", "", _brackets
    ),
    _rule(r"(?:\+{0,2}\d{2,4}\.)?\d{2,4}\.\d{3,4}\.\d{3,5}"),
    # Emoticons
    _rule(r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", r"[^A-Za-z\d]", _brackets),
    _rule(rf"{_EYE}_{_EYE}|\({_EYE}[_.]?{_EYE}\)|\([\^x=~<>']-[\^x=~<>'`]\)", "", _brackets),
    # Compounds
    _rule(_DOTTED_COMPOUND),
    _rule(_COMPOUND),
    _rule(_CAPITALS, spell=_ampersands),
    # Quotes and punctuation
    _rule("'", r"[A-Za-z]\S"),
    _rule(_CLITIC, spell=_apostrophes),
    _rule(_NOT, spell=_apostrophes),
    _rule(rf"{_APOSTROPHE}[nN]"),
    _rule(r"""''|``?|\"|\.{3,5}|\.(?: \.){2,4}|-{1,4}""", spell=_dropped),
    _rule(r"-{5,}|@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>"),
    _rule(r"&(?i:amp|lt|gt);|\S", spell=lambda token: _SYMBOLS.get(token.lower(), token)),
)
# Nearly every token is one of these, which no rule can lengthen.
_PLAIN = re.compile(r"\s*(?:([A-Za-z]+)(?=,?\s)|[,.](?=\s[^.]))")
_OPEN_ENDING = re.compile(rf"(?<![A-Za-z])(?:[A-Za-z]|{_BEFORE_NUMBER})\.$")


def tokenize(sentence: str) -> str:
    """Tokens joined by spaces. A space inside a token, as in `1 1/2`, becomes U+00A0."""
    return _tokenize(sentence, "")


def tokenize_lines(sentences: Sequence[str]) -> list[str]:
    """As the evaluators read one file: a final `B.` keeps its dot before `the`, but not `The`.

    They go on into another video after the last line. It is read here as if it came again.
    """
    return [
        _tokenize(sentence, following if _OPEN_ENDING.search(sentence.rstrip()[-6:]) else "")
        for sentence, following in zip(sentences, [*sentences[1:], *sentences[-1:]], strict=True)
    ]


@functools.lru_cache(maxsize=1 << 15)
def _tokenize(sentence: str, following: str) -> str:
    line, following = (re.sub(r"[^\t!-~]", " ", in_ascii(text)) for text in (sentence, following))
    text, end = f"{line}\n{following}\n\n", len(line.rstrip())
    tokens, place = [], 0
    while place < end:
        plain = _PLAIN.match(text, place)
        if plain and (token := (plain[1] or "").lower()) not in _TWO_WORDS:
            place = plain.end()
        else:
            token, place = _longest_token(text, place)
        if token not in _DROPPED:
            tokens.append(token.lower().replace(" ", "\xa0"))
    return " ".join(tokens)


def _longest_token(text: str, place: int) -> tuple[str, int]:
    while text[place].isspace():
        place += 1
    matches = ((found, spell) for pattern, spell in _RULES if (found := pattern.match(text, place)))
    match, spell = max(matches, key=lambda candidate: candidate[0].end())
    return spell(match[1]), match.end(1)
