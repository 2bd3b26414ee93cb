"""Instructions as varied as people's, for any built-in flight: writers' habits, applied to wording.toml's words."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from importlib.resources import files
from itertools import count
from random import Random
from string import ascii_lowercase
from typing import NamedTuple

import msgspec

from gela_envs.aerial.cities.stretches import Destination, Flown, Mention, Stretch
from gela_envs.language.grammar import Passage, choose_words
from gela_envs.language.vocabulary import aerial_words
from gela_envs.wrappers.rewording import Reworded
from gela_sim_bridge.city.pilot_plan import KINDS

_DOUBLED = {"get", "set", "put", "stop", "drop", "dip", "cut", "spin", "pan", "skim", "slip", "spot", "begin"}
_PAST = {
    **{"take": "took", "go": "went", "fly": "flew", "rise": "rose", "get": "got", "come": "came", "leave": "left"},
    **{"make": "made", "keep": "kept", "sink": "sank", "lose": "lost", "hold": "held", "swing": "swung", "do": "did"},
    **{"bear": "bore", "spin": "spun", "hang": "hung", "find": "found", "bring": "brought", "lay": "laid", "be": "was"},
    **{"begin": "began", "carry": "carried", "set": "set", "put": "put", "cut": "cut"},
}
_ORDINARY = (". ", ". ", ". ", ", ", " and ", " and ", ", then ", ". Then ", " then ", ", and ", "; ", ". Next, ")
_SMALL_TURN_DEG, _SHARP_TURN_DEG = 50, 115
_UNTOLD_TURN_DEG = 25  # what lies this near ahead is in sight already
_FORGETS_SIDE = 0.03
_BELOW = {"grass": "grass", "tree": "grass", "water": "water", "road": "road"}  # anything else is among roofs
_MENTION = re.compile(r"<(\d+)=([^>]*)>")  # a place's number, and the words that name it


def _stem(verb: str) -> str:
    return verb + verb[-1] if verb in _DOUBLED else verb if verb == "be" else verb.removesuffix("e")


def _ongoing(verb: str) -> str:
    return _stem(verb) + "ing"


def _third_person(verb: str) -> str:
    return "is" if verb == "be" else re.sub(r"(?<=[lr])y$", "ie", re.sub(r"(o|ch|sh|ss)$", r"\1e", verb)) + "s"


def _past(verb: str) -> str:
    return _PAST.get(verb) or _stem(verb) + "ed"


class Writer(NamedTuple):
    joins: tuple[str, ...] = _ORDINARY  # between any two clauses, of one leg or of two. "#" counts them.
    form: Callable[[str], str] = str  # of a verb
    subjects: tuple[str, ...] = ("",)  # before a clause's verb
    # The rest are chances: for each leg,
    climbs: float = 0.5  # that a change of height is told
    figures: float = 0.03  # that it or a turn is given in numbers
    references: float = 0.25  # that it opens by looking back
    asides: float = 0.06
    # and for each word.
    slips: float = 0.004
    drops_articles: float = 0.01


WRITERS = {
    "plain": Writer(),
    "stepwise": Writer((". ", " and ", " and ", " and ", ". Now ", ". And then ", ". After that ", ". Finally, ")),
    "breathless": Writer((" ", " ", " then ", " and ", " and then ", ", "), slips=0.03, drops_articles=0.2),
    "terse": Writer((". ", ", ", ", ", "; ", " - ", " "), climbs=0.3, references=0.03, asides=0, drops_articles=0.8),
    "narrator": Writer((". ", ". ", " and ", " and ", ", ", ", then ", " before "), _ongoing),
    "observer": Writer(form=_third_person, subjects=("", "", "it ", "the drone ")),
    "guide": Writer(
        (*_ORDINARY, "! ", "... ", ". After that, ", ", where you ", ". From there ", ", so ", ". Afterwards ", ": "),
        subjects=("", "", "", "", "", "you ", "you will ", "you need to ", "you should ", "please ", "just ", "we "),
        references=0.5,
        asides=0.3,
    ),
    "surveyor": Writer(climbs=1.0, figures=0.7, asides=0),
}
# These write only for val_unseen.
UNSEEN_WRITERS = {
    "reporter": Writer(
        (". ", ", ", " and ", ". Later ", ", whereupon ", ". Soon "), _past, ("", "I ", "I "), slips=0.015
    ),
    "list maker": Writer((" #) ", " #) ", " & ", " -> ", " + "), references=0.1, drops_articles=0.4),
}


def misspelt(word: str, rng: Random) -> str:
    """Returns a word with a letter lost, doubled, changed or swapped, or with a stray mark after it."""
    at = rng.randrange(1, max(len(word) - 1, 2))
    before, letter, after = word[:at], word[at : at + 1], word[at + 1 :]
    slips = (after, 2 * letter + after, rng.choice(ascii_lowercase) + after, after[:1] + letter + after[1:])
    return before + rng.choice(slips) if len(word) > 3 and rng.random() < 0.7 else word + rng.choice(",.")


@cache
def rules() -> dict[str, list[str]]:
    return msgspec.toml.decode((files(__package__) / "wording.toml").read_bytes())


def words() -> list[str]:
    """Returns every token that the training splits' writers spell rightly."""
    text = " ".join(re.sub(r"{.*?}|[A-Z]{2,}", " ", each) for rule in rules().values() for each in rule)
    verbs = [verb.split()[0] for choice in re.findall(r"~(\w+|\([^)]*)", text) for verb in choice.strip("(").split("|")]
    habits = (word for each in WRITERS.values() for word in (*each.joins, *each.subjects, *map(each.form, verbs)))
    said = " ".join([*re.findall(r"\w+|['-]", text), *habits, "an left right", *map(str, range(181))])
    return sorted({token for word in said.split() for token in aerial_words(word)})


def describe(flown: Flown, writer: Writer, rng: Random) -> Passage[Mention]:
    return _InstructionDraft(writer, rng).of(flown)


class _InstructionDraft:
    def __init__(self, writer: Writer, rng: Random) -> None:
        self._writer, self._rng = writer, rng
        self._mentioned: list[Mention] = []
        self._renamed: dict[str, str] = {}  # rules whose words depend on the leg
        self._facts: dict[str, str] = {}

    def of(self, flown: Flown) -> Passage[Mention]:
        stretches, landing = flown.stretches, flown.landing
        clauses = [self._say("{greeting}") for _ in range(2) if self._chance(0.06 + self._writer.asides / 2)]
        lands_at_once = landing != "street" and not stretches[-1].places[0].anchor and self._chance(0.35)
        for earlier, stretch in zip([None, *stretches], stretches, strict=False):
            clauses += self._leg(stretch, earlier, lands_at_once and stretch is stretches[-1])
            clauses += [self._say("{aside}")] * self._chance(self._writer.asides)
        if not lands_at_once and self._chance(0.93):
            self._facts["KIND"] = self._noun(stretches[-1].places[0])
            clauses.append(self._say(f"{{land-{landing}}}"))
        clauses += [self._say("{farewell}")] * self._chance(self._writer.asides / 2)
        return self._written(" / ".join(clauses).split("/"))

    def _leg(self, stretch: Stretch, earlier: Stretch | None, lands: bool) -> list[str]:
        self._learn(stretch, earlier)
        clauses = self._say(self._plan(stretch, lands)).split("/")
        if height := self._height(stretch, takes_off=earlier is None):
            clauses.insert(earlier is not None and self._chance(0.25), height)
        if earlier and self._chance(self._writer.references):
            last = earlier.places[0]
            self._facts |= {"KIND": self._noun(last), "LAST": f"the {self._name(last)}"}
            clauses[0] = self._say("{arrived}(,|) ") + clauses[0]
        return clauses

    def _learn(self, stretch: Stretch, earlier: Stretch | None) -> None:
        """Note the facts of a leg that rules refer to."""
        size, side = abs(stretch.turn_deg), "right" if stretch.turn_deg > 0 else "left"
        how = "small" if size < _SMALL_TURN_DEG else "sharp" if size > _SHARP_TURN_DEG else "square"
        same = "same" if earlier and earlier.turn_deg * stretch.turn_deg > 0 else "other"
        below = _BELOW.get(stretch.below, "roofs") if stretch.way == "to" and self._chance(0.4) else "none"
        kinds = {"how": how, "how-after": how, "how-before": how, "again": same, "one": same}
        self._renamed = {rule: f"{rule}-{kind}" for rule, kind in (kinds | {"via": below, "cross": below}).items()}
        if self._chance(self._writer.figures / 2):
            self._renamed["turn"] = "turn-exactly"
        place, other = (self._mention(each, stretch) for each in (stretch.places[0], stretch.places[-1]))
        article = "the" if stretch.places[0].ordinal else self._rng.choice(("a", "a", "the"))
        self._facts = {"SIDE": side, "PLACE": f"the {place}", "OTHER": f"the {other}", "SOME": f"{article} {place}"}
        self._facts |= {"DEGREES": str(max(round(size / 15), 1) * 15), "HEIGHT": str(stretch.altitude_m)}
        self._facts |= {"PASS": stretch.way, "WAY": self._say("{river}" if stretch.way == "river" else "{road}")}

    def _plan(self, stretch: Stretch, lands: bool) -> str:
        tells_side = abs(stretch.turn_deg) > _UNTOLD_TURN_DEG and not self._chance(_FORGETS_SIDE)
        if stretch.way == "to":
            straight = "{land} {beside} PLACE" if lands else "{leg-straight}"
            return straight if not tells_side else "{last-to}" if lands else "{leg-to}"
        rule = {"left": "beside-it", "right": "beside-it", "road": "follow", "river": "follow"}.get(stretch.way)
        return "{turn} / " * tells_side + f"{{{'last-roof' if lands else rule or stretch.way}}}"

    def _height(self, stretch: Stretch, takes_off: bool) -> str | None:
        change = "{up}" if stretch.climb_m > 0 else "{down}"
        change += " {height}" if (exact := self._chance(self._writer.figures)) else " {amount}"
        if takes_off:
            return self._say(self._rng.choice(["{take-off} / " + change, change] + ["{take-off}"] * 4 * (not exact)))
        if abs(stretch.climb_m) < 4:
            return self._say("{level}") if self._chance(0.04) else None
        return self._say(change) if self._chance(self._writer.climbs) else None

    def _mention(self, place: Destination, stretch: Stretch) -> str:
        self._mentioned.append((place, stretch))
        named = f"<{len(self._mentioned) - 1}={self._name(place)}>"
        if place.anchor is None:
            return named
        relation = self._say("{related}").replace("RELATION", place.side)
        return f"{named} {relation} the {self._mention(place.anchor, stretch)}"

    def _name(self, place: Destination) -> str:
        if not place.colour:
            return self._say(("", "{first} ", "{second} ")[place.ordinal]) + self._noun(place)
        colour = self._say(f"{{{place.colour}}}")
        return self._say("{named}").replace("COLOUR", colour).replace("NOUN", self._noun(place))

    def _noun(self, place: Destination) -> str:
        return self._say(f"{{{'tall-' * place.colour_suffices}{place.kind}}}")

    def _say(self, template: str) -> str:
        while "{" in template:
            template = re.sub(
                r"{(.*?)}", lambda rule: self._rng.choice(rules()[self._renamed.get(rule[1], rule[1])]), template
            )
        return re.sub("[A-Z]{3,}", lambda fact: self._facts.get(fact[0], fact[0]), choose_words(template, self._rng))

    def _written(self, clauses: list[str]) -> Passage[Mention]:
        """Join the clauses in the writer's way, and find where the places' names have come to lie."""
        writer, rng, numbers = self._writer, self._rng, count(2)
        joins = [rng.choice(writer.joins).replace("#", str(next(numbers))) for _ in clauses[1:]]
        spelt = (self._spelt(" ".join(clause.split())) for clause in clauses)
        text = "".join(map("".join, zip(spelt, [*joins, rng.choice((".", ".", ""))], strict=True)))
        text = re.sub(r"\ba (?=(<\d+=)?[aeiou])", "an ", " ".join(text.split()).replace(" ,", ","))
        text = re.sub(r"(^|[.!] )([a-z])", lambda start: start[0].upper(), text) if " " not in writer.joins else text
        passage, parts = Passage[Mention](rng), _MENTION.split(text)
        for before, number, name in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            start = len(passage.text) + len(before)
            passage.phrases.append((start, start + len(name), self._mentioned[int(number)]))
            passage.text += before + name
        passage.text += parts[-1]
        return passage

    def _spelt(self, clause: str) -> str:
        writer, rng = self._writer, self._rng
        clause = rng.choice(writer.subjects) * clause.startswith("~") + clause
        clause = re.sub(r"~(\w+)", lambda verb: writer.form(verb[1]), clause)
        clause = re.sub(r"\b(the|a) ", lambda article: article[0] * (not self._chance(writer.drops_articles)), clause)
        return re.sub("[a-z]+", lambda word: misspelt(word[0], rng) if self._chance(writer.slips) else word[0], clause)

    def _chance(self, share: float) -> bool:
        return self._rng.random() < share


class KindsRemoved(Reworded):
    """Every dome, tower or other landmark of the pilots' cities becomes a "structure". Its colour stays."""

    def reworded(self, text: str, rng: Random) -> str:
        return self._kinds.sub("structure", text)

    @cached_property
    def _kinds(self) -> re.Pattern[str]:
        nouns = {noun for kind in KINDS for each in rules()[kind] for noun in each.strip("()").split("|")}
        return re.compile(rf"\b({'|'.join(sorted(nouns, key=len, reverse=True))})\b", re.IGNORECASE)
