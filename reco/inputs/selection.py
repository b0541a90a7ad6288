"""What is asked of the rows: the columns to read, the filters to apply and the flags to compute."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from reco.config.conditions import Condition, parse_event_weights
from reco.config.options import pick
from reco.config.reading import RowFilter, TextFormat
from reco.errors import InputError
from reco.inputs.columns import Column
from reco.inputs.conditions import parses_values
from reco.inputs.times import ORDER, given_by, parse_time
from reco.inputs.values import MARK, Shown

TIME_OPERAND = "operand of --since and --until"


@dataclass(frozen=True)
class Rule:
    """A condition, and the stored column that it tests."""

    label: str
    """As the user typed it, with its flag."""
    condition: Condition
    operand: Column


@dataclass(frozen=True)
class Selection:
    yielded: tuple[Column, ...]
    """The columns of each batch."""
    stored: tuple[Column, ...]
    """The columns to find in each file."""
    filters: tuple[Rule, ...]
    """Those on time come last, and compare microseconds."""
    flags: dict[str, tuple[Rule, ...]]
    """By role."""
    events: Rule | None
    """The filter that `--event-weights` implies."""
    event_weights: tuple[float, ...]
    """One for each value of `events`."""
    text: TextFormat
    given: dict[str, str | None]
    """`Spelling.given` for every column."""
    settled: dict[str, dict[str, Shown]] = field(default_factory=dict)
    """`Spelling.settled`, by role."""

    @classmethod
    def of(cls, columns: Sequence[Column], settings: TextFormat) -> "Selection":
        if settings.text_ids:
            columns = [replace(each, keeps_spelling=True) for each in columns]
        filters, events, weights = [], None, {}
        if isinstance(settings, RowFilter):
            filters = [_rule("--where", Condition.parse(each)) for each in settings.where or ()]
            if settings.event_weights:
                weights = parse_event_weights(settings.event_weights)
                listed = Condition(str(settings.event_column), "=", tuple(weights))
                events = replace(_rule("--event-column", listed), label="--event-weights")
                filters.append(events)
            filters += _time_rules(settings)
        flagged = (each for each in columns if each.kind == "flag")
        flags = {c.role: tuple(_rule(c.flag, each) for each in c.conditions) for c in flagged}
        rules = [*filters, *(rule for each in flags.values() for rule in each)]
        operands = {rule.operand.role: rule.operand for rule in reversed(rules)}
        stored = (*filter(_is_stored, columns), *reversed(operands.values()))
        formats = [vars(settings).get("time_format"), *(each.time_format for each in columns)]
        given = given_by(next(filter(None, formats), None)) | {MARK: settings.decimal_mark}
        text, weighs = pick(TextFormat, vars(settings)), tuple(weights.values())
        return cls(tuple(columns), stored, tuple(filters), flags, events, weighs, text, given)

    def to_settle(self) -> set[tuple[str, str]]:
        """The role and topic of each spelling that the reading of some column depends on."""
        rules = [*self.filters, *(rule for each in self.flags.values() for rule in each)]
        tested = [r.operand for r in rules if r.condition.operator and parses_values(r.condition)]
        numbers = [each for each in self.stored if each.kind in ("weight", "score", "number")]
        moments = [each for each in self.stored if each.kind == "time"]
        return {(each.role, MARK) for each in tested + numbers if each.role != TIME_OPERAND} | {
            (each.role, ORDER) for each in tested + moments if not each.time_format
        }

    @property
    def drops_rows(self) -> bool:
        return bool(self.filters) and not any(each.kind == "verdict" for each in self.yielded)


def _is_stored(column: Column) -> bool:
    is_from_events = column.kind == "weight" and not (column.chosen or column.default_position)
    return column.kind not in ("flag", "verdict") and not is_from_events


def _rule(flag: str, condition: Condition) -> Rule:
    operand = Column(f"operand {condition.column!r}", "operand", condition.column, None, None, flag)
    return Rule(f"{flag} {condition}", condition, operand)


def _time_rules(settings: RowFilter) -> list[Rule]:
    name, time_format = str(settings.time_column), settings.time_format
    operand = Column(TIME_OPERAND, "operand", name, None, None, "--time-column", time_format)
    rules = []
    since = parse_time(settings.since, "--since") if settings.since else None
    until = parse_time(settings.until, "--until") if settings.until else None
    if since is not None:
        rules.append(
            Rule(f"--since {settings.since}", Condition(name, ">=", (str(since),)), operand)
        )
    if until is not None:
        rules.append(
            Rule(f"--until {settings.until}", Condition(name, "<", (str(until),)), operand)
        )
    if since is not None and until is not None and since >= until:
        raise InputError(f"--since {settings.since} is not before --until {settings.until}.")
    return rules
