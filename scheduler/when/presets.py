"""Common cron lines, by name."""

from enum import StrEnum


class Cron(StrEnum):
    """Each is a cron line, so it ticks on the clock's round numbers."""

    EVERY_SECOND = "* * * * * *"
    EVERY_5_SECONDS = "*/5 * * * * *"
    EVERY_10_SECONDS = "*/10 * * * * *"
    EVERY_30_SECONDS = "*/30 * * * * *"
    EVERY_MINUTE = "* * * * *"
    EVERY_5_MINUTES = "*/5 * * * *"
    EVERY_10_MINUTES = "*/10 * * * *"
    EVERY_15_MINUTES = "*/15 * * * *"
    EVERY_30_MINUTES = "*/30 * * * *"
    EVERY_HOUR = "0 * * * *"
    EVERY_2_HOURS = "0 */2 * * *"
    EVERY_6_HOURS = "0 */6 * * *"
    EVERY_12_HOURS = "0 */12 * * *"
    EVERY_DAY = "0 0 * * *"
    EVERY_DAY_AT_NOON = "0 12 * * *"
    EVERY_WEEKDAY = "0 0 * * 1-5"
    EVERY_WEEK = "0 0 * * 0"
    EVERY_MONTH = "0 0 1 * *"
    LAST_DAY_OF_MONTH = "0 0 L * *"
    EVERY_QUARTER = "0 0 1 */3 *"
    EVERY_YEAR = "0 0 1 1 *"
