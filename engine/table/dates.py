"""How people spell dates and times."""

from datetime import date

import polars as pl

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {"sept": 9} | {
    name: number for number, month in enumerate(_MONTHS, 1) for name in (month, month[:3])
}
_TIME = (
    r"(?:(?:t|,? +|,? at )(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?"
    r"\s?(?<half>[ap]m)?\s?(?:z|utc|gmt)?"
    r"(?:(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_PART = r"\d{1,4}|[a-z]{3,9}"
_GAP = r"(?:st|nd|rd|th)?(?:[-/]|[.,] ?|\., | +)"
_DATE = rf"^{_WEEKDAY}(?<a>{_PART}){_GAP}(?<b>{_PART}){_GAP}(?<c>\d{{1,4}}){_TIME}$"
_ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?Z?)?$"
_MICROSECONDS = 1_000_000
MICROSECONDS_A_DAY = 86_400 * _MICROSECONDS
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))


def read_dates(text: pl.Series) -> pl.DataFrame:
    """Each value as read `day_first` and `month_first`, in UTC; null where it is no date.

    The two agree when the year leads or the month is named. Two-digit years are 1969 to 2068.
    """
    iso = text.str.contains(_ISO)
    moments = _read_iso(text.zip_with(iso, text.clear(1)))
    readings = pl.DataFrame({"day_first": moments, "month_first": moments})
    if not iso.all():
        parts = _split(text.zip_with(~iso, text.clear(1)))
        if parts["a"].count():
            spelt = _read_parts(parts)
            readings = pl.DataFrame([reading.fill_null(moments) for reading in spelt])
    return pl.DataFrame([within_calendar(reading) for reading in readings])


def _split(text: pl.Series) -> pl.DataFrame:
    # Such text is a version or a code, far more often than a date.
    dotted = pl.col("text").str.contains(r"^(?:\d\.\d+|\d+\.\d)\.\d\d?$")
    cell = pl.when(~dotted).then(pl.col("text").str.to_lowercase())
    return text.to_frame("text").select(cell.str.extract_groups(_DATE)).unnest("text")


def _read_parts(parts: pl.DataFrame) -> pl.DataFrame:
    a, b, c = (pl.col(part).cast(pl.Int32, strict=False) for part in "abc")
    named_a, named_b = (
        pl.col(part).replace_strict(_MONTH_NUMBERS, default=None, return_dtype=pl.Int32)
        for part in "ab"
    )
    year_leads = pl.col("a").str.contains(r"^\d{4}$")
    year_digits = pl.col("c").str.len_bytes()
    year = (
        pl.when(year_leads)
        .then(a)
        .when(year_digits == 4)
        .then(c)
        .when(year_digits == 2)
        .then(c + pl.when(c < 69).then(2000).otherwise(1900))
    )

    def moment(day: pl.Expr, month: pl.Expr) -> pl.Expr:
        month = pl.when(year_leads).then(pl.coalesce(named_b, b)).otherwise(month)
        day = pl.when(year_leads).then(c).otherwise(day)
        found = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
        return found.cast(pl.Datetime("us")) + pl.col("time")

    def by_name(number: pl.Expr) -> pl.Expr:
        return (
            pl.when(named_a.is_not_null())
            .then(b)
            .when(named_b.is_not_null())
            .then(a)
            .otherwise(number)
        )

    return parts.with_columns(time=_time_of_day()).select(
        day_first=moment(by_name(a), pl.coalesce(named_a, named_b, b)),
        month_first=moment(by_name(b), pl.coalesce(named_a, named_b, a)),
    )


def within_calendar(dates: pl.Series) -> pl.Series:
    """Null outside the years 1 to 9999, where databases keep their "never" and "always"."""
    unit = 1 if dates.dtype == pl.Date else MICROSECONDS_A_DAY
    first, last = _FIRST_DAY * unit, (_LAST_DAY + 1) * unit - 1
    counts = dates.to_physical()
    outside = (counts < first) | (counts > last)
    return dates.set(outside.fill_null(False), None) if outside.any() else dates


def _read_iso(text: pl.Series) -> pl.Series:
    """The commonest spelling, at a tenth of the cost."""
    cell = pl.col("text").str.strip_suffix("Z").str.replace(" ", "T", literal=True)
    cell = pl.when(cell.str.len_bytes() == 10).then(cell + "T00:00:00").otherwise(cell)
    moment = cell.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False, cache=False)
    return text.to_frame("text").select(moment).to_series()


def _time_of_day() -> pl.Expr:
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(part).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_null(0)
        for part in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    zone = (zone_hour * 60 + zone_minute) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    seconds = (hour * 60 + minute - zone) * 60 + second
    valid = (hour < 24) & (minute < 60) & (second < 61)
    return (
        pl.when(valid)
        .then((seconds * _MICROSECONDS).round().cast(pl.Int64))
        .cast(pl.Duration("us"))
    )
