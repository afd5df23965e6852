"""The names of kinds of memory."""

import enum


class Space(enum.Enum):
    """A target for `device_put`. A device has one kind of memory here, so an array stays where it is."""

    Device = 1
    Host = 2
    Any = 3
