"""The arms of a discrete treatment or instrument: their order, sizes and known probabilities."""

from collections.abc import Mapping

from engine.core.errors import InputError
from engine.table.labels import find_label, label_key
from engine.table.wording import counted, listed, quoted

MIN_ARM_ROWS = 5
# Logged probabilities are often rounded to two or three places: 0.33 three times passes.
SUM_TOLERANCE = 0.0101
# In place of an arm in `propensity`, unless an arm has this label.
CHOSEN = "chosen"


def order_arms(labels: Mapping[str, int], control: object = None) -> tuple[str, ...]:
    """The labels by value or alphabet, with the control first when it is among them."""
    try:
        arms = sorted(labels, key=lambda label: (float(label), label))
    except ValueError:
        arms = sorted(labels, key=label_key)
    position = None if control is None else find_label(control, arms)
    if position is not None:
        arms.insert(0, arms.pop(position))
    return tuple(arms)


def check_arm_sizes(column: str, sizes: Mapping[str, int]) -> None:
    for arm, rows in sizes.items():
        if rows < MIN_ARM_ROWS:
            raise InputError(
                "small_arm",
                f"Arm {quoted(arm)} of {quoted(column)} has {counted(rows, 'row')} to train on, "
                f"and each arm needs at least {MIN_ARM_ROWS}. Remove it or merge it with another.",
                column=column,
                arm=arm,
            )


def match_propensity(
    given: Mapping[str, float | str], arms: tuple[str, ...]
) -> dict[str, float | str]:
    """Known probabilities under the arms' own labels, checked as far as numbers allow."""
    matched: dict[str, float | str] = {}
    if CHOSEN in given and find_label(CHOSEN, arms) is None:
        if len(given) > 1 or not isinstance(given[CHOSEN], str):
            raise invalid_propensity('with `chosen` is one column, as in {"chosen": "chance"}.')
        return dict(given)
    for key, value in given.items():
        position = find_label(key, arms)
        if position is None:
            raise invalid_propensity(f"names {quoted(key)}, but the arms are {listed(arms)}.")
        if arms[position] in matched:
            raise invalid_propensity(f"names arm {quoted(arms[position])} twice.")
        if not isinstance(value, str) and not 0 < value < 1:
            raise invalid_propensity(
                f"of arm {quoted(key)} is {value:g}. It must lie strictly between 0 and 1."
            )
        matched[arms[position]] = value
    absent = [arm for arm in arms if arm not in matched]
    if len(absent) > 1:
        raise invalid_propensity(f"lacks {listed(absent)}. Only one arm may be left out.")
    numbers = [value for value in matched.values() if not isinstance(value, str)]
    total = sum(numbers)
    if len(numbers) == len(arms):
        if abs(total - 1) > SUM_TOLERANCE:
            raise invalid_propensity(f"sums to {total:g} over the arms. It must sum to 1.")
    elif total > 1 - 1e-12:
        raise invalid_propensity(f"sums to {total:g}, which leaves nothing for the other arms.")
    return matched


def invalid_propensity(problem: str, **details: object) -> InputError:
    return InputError("invalid_propensity", f"The propensity {problem}", **details)


def arm_position(label: object, arms: tuple[str, ...], field: str) -> int:
    position = find_label(label, arms)
    if position is None:
        message = f"`{field}` names {quoted(label)}, but the arms are {listed(arms)}."
        raise InputError("unknown_arm", message, arms=list(arms))
    return position


def arm_prices(arms: tuple[str, ...]) -> list[float] | None:
    """The arms as prices, if they are all numbers above 0."""
    try:
        prices = [float(arm) for arm in arms]
    except ValueError:
        return None
    return prices if prices and all(0 < price < 1e15 for price in prices) else None
