"""How people spell dates and times: brought to a few forms, which strptime then reads."""

from datetime import date

import polars as pl

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_PART = r"\d{1,4}|[a-z]{3,9}"
_GAP = r"(?:st|nd|rd|th)?(?:[-/]|[.,] ?|\., | +)"
_TIME = (
    r"(?:(?:t|,? +|,? at )(?<clock>\d\d?:\d\d)(?<second>:\d\d(?:[.,]\d+)?)?\s?(?<half>[ap]m)?"
    r"\s?(?:z|utc|gmt)?(?<zone>[-+]\d\d(?::?\d\d)?)?)?"
)
_DATE = rf"^{_WEEKDAY}(?<a>{_PART}){_GAP}(?<b>{_PART}){_GAP}(?<c>\d{{1,4}}){_TIME}$"
# Such text is a version or a code, far more often than a date.
_VERSION = r"^(?:\d\.\d+|\d+\.\d)\.\d\d?$"
_ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?Z?)?$"
_ONE_WAY = ("%Y-%m-%d", "%Y-%B-%d", "%d/%B/%Y", "%B/%d/%Y")
_TWO_WAYS = {"day_first": "%d/%m/%Y", "month_first": "%m/%d/%Y"}
_CLOCKS = ("%F %H:%M:%S%.f%#z", "%F %I:%M:%S%.f%p%#z")
MICROSECONDS_A_DAY = 86_400_000_000
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))


def read_dates(text: pl.Series) -> pl.DataFrame:
    """Each value as read `day_first` and `month_first`, in UTC; null where it is no date.

    The two agree when the year leads or the month is named. Two-digit years are 1969 to 2068.
    """
    cell = pl.col("text")
    # The commonest spelling needs no taking apart, and costs a tenth as much.
    if text.str.contains(_ISO).all():
        full = pl.when(cell.str.len_bytes() == 10).then(cell + "T00:00:00").otherwise(cell)
        moment = _moment(full.str.strip_suffix("Z").str.replace(" ", "T"), "%FT%T%.f")
        moments = within_calendar(text.to_frame("text").select(moment).to_series())
        return pl.DataFrame(dict.fromkeys(_TWO_WAYS, moments))
    cell = pl.when(~cell.str.contains(_VERSION)).then(cell.str.to_lowercase())
    parts = text.to_frame("text").select(cell.str.extract_groups(_DATE)).unnest("text")
    forms = parts.select(day=_day(), clock=_clock())
    time = pl.coalesce(_moment(pl.col("clock"), form) for form in _CLOCKS).to_physical()
    known = pl.coalesce(_moment(pl.col("day"), form) for form in _ONE_WAY)
    readings = forms.with_columns(known=known, time=time.cast(pl.Duration("us"))).select(
        (pl.coalesce("known", _moment(pl.col("day"), form)) + pl.col("time")).alias(order)
        for order, form in _TWO_WAYS.items()
    )
    return pl.DataFrame([within_calendar(reading) for reading in readings])


def within_calendar(dates: pl.Series) -> pl.Series:
    """Null outside the years 1 to 9999, where databases keep their "never" and "always"."""
    unit = 1 if dates.dtype == pl.Date else MICROSECONDS_A_DAY
    first, last = _FIRST_DAY * unit, (_LAST_DAY + 1) * unit - 1
    counts = dates.to_physical()
    outside = (counts < first) | (counts > last)
    return dates.set(outside.fill_null(False), None) if outside.any() else dates


def _day() -> pl.Expr:
    """As 2024-1-31 if the year leads, and else as 31/1/2024, with all the digits of the year."""
    a, b, c = (pl.col(part).replace("sept", "sep") for part in "abc")
    century = pl.when(c < "69").then(pl.lit("20")).otherwise(pl.lit("19"))
    year = pl.when(c.str.len_bytes() == 2).then(century + c).when(c.str.len_bytes() == 4).then(c)
    leading = pl.when(a.str.contains(r"^\d{4}$")).then(pl.format("{}-{}-{}", a, b, c))
    return leading.otherwise(pl.format("{}/{}/{}", a, b, year))


def _clock() -> pl.Expr:
    """The time in full, on the day from which moments are counted."""
    usual = {"clock": "0:00", "second": ":00", "half": "", "zone": "+00"}
    parts = (pl.col(part).fill_null(text) for part, text in usual.items())
    clock = pl.concat_str(pl.lit("1970-01-01 "), *parts).str.replace(",", ".", literal=True)
    # Some programs add am or pm to the hours 0 to 23.
    return clock.str.replace(r"( 0?0:.*)am|( (?:1[3-9]|2\d):.*)pm", "${1}${2}")


def _moment(text: pl.Expr, form: str) -> pl.Expr:
    return text.str.to_datetime(form, time_unit="us", strict=False, cache=False)
